# The soak; part of tests/tests.mk.

.PHONY: soak

soak: ## run mixed SDK load for MINUTES (30) while VMMs and the server are killed at random; takes SEED
	@host/set-up test
	@$(MAKE) --no-print-directory image
	@$(PARALLEL_MAKE) $(BUILD)/asan/kiln $(CLIENTS)/python/installed
	@KILN_BUILD=$(BUILD) PYTHONPATH=tests/support:tests/vm $(CLIENTS)/python/bin/python -B tests/soak/soak.py \
	    $(MINUTES:%=--minutes=%) $(SEED:%=--seed=%)
