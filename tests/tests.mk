# Tests and checks; part of the top Makefile.

# Test programs take what they use from one archive of everything but the programs' main files.
TESTED := $(sort $(filter-out %/main.c,$(LIBRARY) $(NOTARY) $(VSOCK) $(BUILDER) $(CLI)) $(call sources,tests/support) guest/network/dns.c)
TEST_LIBS := -lcmocka -lseccomp -larchive $(CLI_LIBS)
C_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c tests/vm/test_*.c))
TEST_DRIVERS := $(BUILD)/tests/scripted/driver
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZED_BUILDER := $(addprefix host/build/,calling_off.c digest.c members.c roster.c tarball.c \
    $(addprefix dockerfile/,ignore.c parse.c words.c))

$(BUILD)/asan/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(SANITIZERS) -c $< -o $@

$(BUILD)/asan/llhttp/%.o: /usr/share/llhttp/%.c
	@mkdir -p $(@D)
	$(CC) $(LLHTTP_FLAGS) $(SANITIZERS) -c $< -o $@

$(BUILD)/fuzz/llhttp/%.o: /usr/share/llhttp/%.c
	@mkdir -p $(@D)
	clang $(LLHTTP_FLAGS) $(SANITIZERS) -fsanitize=fuzzer-no-link -c $< -o $@

$(BUILD)/fuzz/%.o: %.c Makefile
	@mkdir -p $(@D)
	clang $(COMMON) $(SANITIZERS) -fsanitize=fuzzer-no-link -c $< -o $@

$(BUILD)/asan/tested.a: $(call objects,asan,$(TESTED))
$(BUILD)/fuzz/tested.a: $(call objects,fuzz,$(filter protocol/% host/loop/% host/http/% host/egress/% host/notary/% $(FUZZED_BUILDER) guest/network/dns.c host/broker/cells/splitter.c llhttp/% host/vsock/% tests/support/vsock_%,$(TESTED)))
$(BUILD)/asan/tested.a $(BUILD)/fuzz/tested.a:
	rm -f $@ && $(AR) rcs $@ $^

$(C_TESTS) $(TEST_DRIVERS): $(BUILD)/%: $(BUILD)/asan/%.o $(BUILD)/asan/tested.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $^ $(TEST_LIBS) -o $@

# The server that tests start.
$(BUILD)/asan/kiln: $(BUILD)/asan/host/cli/main.o $(BUILD)/asan/tested.a
	$(CC) $(SANITIZERS) $^ $(CLI_LIBS) -o $@

$(FUZZERS): $(BUILD)/%: $(BUILD)/fuzz/%.o $(BUILD)/fuzz/tested.a
	@mkdir -p $(@D)
	clang $(SANITIZERS) -fsanitize=fuzzer $^ $(TEST_LIBS) -o $@

include tests/sdk/clients.mk

FUZZ_SECONDS ?= 60
PARALLEL_MAKE = $(MAKE) --no-print-directory -s -j$(JOBS)

.PHONY: test test-full test-programs test-nested test-unit fuzz lint lint-format lint-ruff lint-mypy lint-eslint lint-tsc lint-shell

test-programs: $(C_TESTS) $(TEST_DRIVERS) $(FUZZERS) $(BUILD)/asan/kiln

# These compile kiln again, boot other systems or run installers under emulation: minutes each.
SLOW_TESTS := tests/test_package.py tests/test_base_image.py tests/vm/test_bake_boot.py tests/vm/test_bake_service.py
# These take minutes too, and quicker files cover the same features through the server or the library.
SLOW_TESTS += $(addprefix tests/vm/test_,adopt.c pause.c secrets.c snapshots.c cli_network.py templates.py \
    image_dockerfile.py image_import.py volumes.c volume_commands.py) \
    $(addprefix tests/sdk/test_,libraries.py volumes.py template_steps.py template_lives.py template_pulls.py)
# These need the browser image, and run Chromium under emulation.
SLOW_TESTS += tests/test_browser_image.py tests/sdk/test_browser.py

test: ## run all tests but the slowest, or with ONLY='WORD...' the files with a WORD in their path
	@host/set-up test
	@$(MAKE) --no-print-directory image
	@$(BUILD)/kiln image prepare code-interpreter
	@$(PARALLEL_MAKE) test-programs clients
	@tests/run $(or $(ONLY),$(addprefix --skip=,$(SLOW_TESTS)))

test-full: image ## run the slowest tests too
	@$(BUILD)/kiln image prepare browser
	@$(MAKE) --no-print-directory test SLOW_TESTS=

test-nested: ## run the VM tests on real KVM, inside an outer VM; takes ONLY too
	@host/set-up test
	@$(MAKE) --no-print-directory image
	@$(PARALLEL_MAKE) test-programs
	@tests/nested/run $(ONLY)

test-unit: ## run the tests that need no VM
	@host/set-up test
	@$(PARALLEL_MAKE) $(filter $(BUILD)/tests/unit/%,$(C_TESTS)) $(FUZZERS)
	@tests/run tests/unit/ tests/fuzz/

fuzz: ## run each fuzzer for FUZZ_SECONDS (60)
	@host/set-up test
	@$(PARALLEL_MAKE) $(FUZZERS)
	@tests/run --fuzz $(FUZZ_SECONDS) tests/fuzz/

# Scripts mostly have no suffix, and are known by their first line.
LINTED := $(shell find .ci docs guest host images protocol tests -type f -not -path '*/corpus/*' \
                       -not -path '*/__pycache__/*' 2>/dev/null | sort)
scripts = $(shell awk '$$0 ~ "^.!.*$(1)" { print FILENAME } { nextfile }' $(LINTED))
PYTHON_FILES = $(sort $(filter %.py,$(LINTED)) $(call scripts,python))
TYPED_FILES = $(filter-out tests/%,$(PYTHON_FILES))
TIDY_CHECKS := $(addprefix lint-tidy/,$(filter %.c,$(LINTED)))
VENV := $(BUILD)/venv/bin
AGENT := docs/examples/agent.py
# $(call mypy,PINS,FILES)
mypy = $(VENV)/mypy --strict --no-error-summary --cache-dir $(BUILD)/mypy/$(1) \
    --python-executable $(CLIENTS)/$(1)/bin/python $(2)

.PHONY: $(TIDY_CHECKS)

lint: ## check the format, and run the static checkers
	@host/set-up lint
	@$(PARALLEL_MAKE) --keep-going --output-sync lint-format lint-ruff lint-mypy lint-eslint lint-tsc lint-shell $(TIDY_CHECKS)
	@echo "lint found nothing"

lint-format:
	clang-format --dry-run --Werror $(filter %.c %.h,$(LINTED))
	$(VENV)/ruff format --quiet --diff $(PYTHON_FILES)

lint-ruff:
	$(VENV)/ruff check --quiet $(PYTHON_FILES)

lint-mypy: $(CLIENTS)/python/installed $(CLIENTS)/agent/installed
	$(call mypy,python,$(filter-out $(AGENT),$(TYPED_FILES)))
	$(call mypy,agent,$(AGENT))

lint-eslint: $(CLIENTS)/node/installed
	$(<D)/node_modules/.bin/eslint --max-warnings 0 --config tests/sdk/eslint.config.mjs $(filter %.js %.mjs,$(LINTED))

lint-tsc: $(CLIENTS)/node/installed
	$(<D)/node_modules/.bin/tsc --noEmit --strict --allowJs --checkJs --skipLibCheck --target es2023 --module node16 \
	    --typeRoots $(<D)/node_modules/@types --types node $(filter guest/%.js,$(LINTED))

lint-shell:
	shellcheck --external-sources $(sort $(filter %.sh,$(LINTED)) $(call scripts,[/ ](ba)?sh))

# Without carets the compiler keeps its count of the warnings in system headers to itself. The analyzer needs
# the assertions in xxhash.h to see that it reads no NULL.
$(TIDY_CHECKS): lint-tidy/%:
	clang-tidy --quiet $* -- $(LANGUAGE) $(WARNINGS) -fno-caret-diagnostics -DXXH_DEBUGLEVEL=1

-include tests/kernel/kernel.mk
-include tests/bench/bench.mk
-include tests/soak/soak.mk
