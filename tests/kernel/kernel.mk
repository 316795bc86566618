# The tests that need a kernel built from source; part of tests/tests.mk.

.PHONY: test-kernel

test-kernel: ## build the smallest kernel that docs/baking.md allows, and boot a baked image on it
	@host/set-up test-kernel
	@$(PARALLEL_MAKE) all
	@tests/kernel/build $(BUILD)/test-kernel
	@tests/run tests/kernel/
