# Tests and checks; part of the top Makefile.

# Test programs take what they use from one archive of everything but the programs' main files.
TESTED := $(sort $(filter-out %/main.c,$(LIBRARY) $(VSOCK) $(CLI)) $(call sources,tests/support))
TEST_LIBS := -lcmocka -lseccomp $(LIBRARY_LIBS)
C_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c tests/vm/test_*.c))
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))

$(BUILD)/asan/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(SANITIZERS) -c $< -o $@

$(BUILD)/fuzz/%.o: %.c Makefile
	@mkdir -p $(@D)
	clang $(COMMON) $(SANITIZERS) -fsanitize=fuzzer-no-link -c $< -o $@

$(BUILD)/asan/tested.a: $(call objects,asan,$(TESTED))
$(BUILD)/fuzz/tested.a: $(call objects,fuzz,$(filter protocol/% host/vsock/% tests/support/vsock_%,$(TESTED)))
$(BUILD)/asan/tested.a $(BUILD)/fuzz/tested.a:
	rm -f $@ && $(AR) rcs $@ $^

$(C_TESTS): $(BUILD)/%: $(BUILD)/asan/%.o $(BUILD)/asan/tested.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $^ $(TEST_LIBS) -o $@

$(FUZZERS): $(BUILD)/%: $(BUILD)/fuzz/%.o $(BUILD)/fuzz/tested.a
	@mkdir -p $(@D)
	clang $(SANITIZERS) -fsanitize=fuzzer $^ $(TEST_LIBS) -o $@
