# The clients and checkers that tests use, installed at exact versions; part of tests/tests.mk.

CLIENTS := $(BUILD)/clients
PINS := $(wildcard tests/sdk/pins/*.txt)

.PHONY: clients
clients: $(patsubst tests/sdk/pins/%.txt,$(CLIENTS)/%/installed,$(PINS)) $(CLIENTS)/node/installed

$(CLIENTS)/%/installed: tests/sdk/pins/%.txt
	@echo "installing $< into $(@D)" >&2
	/usr/bin/python3 -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --requirement $<
	touch $@

# The latest SDK asks for a newer Node than it needs, so npm's warnings are left out.
$(CLIENTS)/node/installed: tests/sdk/pins/package.json tests/sdk/pins/package-lock.json
	@echo "installing $< into $(@D)" >&2
	mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error >/dev/null
	touch $@
