# The benchmark; part of tests/tests.mk.

BENCH := $(BUILD)/bench
BENCH_SOURCES := $(filter-out %_server.c %/simulator.c,$(call sources,tests/bench))

.PHONY: bench bench-programs

$(BENCH)/measure: $(call objects,obj,$(BENCH_SOURCES) $(LIBRARY) host/keeper/storage.c tests/support/loopback.c guest/network/dns.c)
	$(call link,$(LIBRARY_LIBS))

$(BENCH)/floor-server: $(BUILD)/obj/tests/bench/floor_server.o
	$(call link,-static -s)

$(BENCH)/empty-server: $(call objects,obj,tests/bench/empty_server.c $(call sources,host/http host/loop) $(LLHTTP) $(PROTOCOL))
	$(call link,$(CLI_LIBS))

$(BENCH)/simulator: $(call objects,obj,tests/bench/simulator.c $(PROTOCOL))
	$(call link,$(PROTOCOL_LIBS))

$(BENCH)/peer/qemu-ga: tests/bench/fetch-peer
	$< $(@D)

# For the Python of the image, whatever the host has.
$(BENCH)/ipykernel/drive_kernel.py: tests/bench/drive_kernel.py tests/bench/ipykernel.txt $(CLIENTS)/python/installed
	rm -rf $(@D)
	$(CLIENTS)/python/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
	    --only-binary :all: --python-version 3.11 --target $(@D) --requirement tests/bench/ipykernel.txt
	cp $< $@

bench-programs: helpers $(BUILD)/kiln $(CLIENTS)/python/installed
bench-programs: $(addprefix $(BENCH)/,measure floor-server empty-server simulator peer/qemu-ga ipykernel/drive_kernel.py)

bench: ## measure kiln beside a peer and the floor; takes ONLY='ROW...' and BACKEND=, and TO_DOCS=1 updates the manual
	@host/set-up bench
	@$(MAKE) --no-print-directory image
	@$(BUILD)/kiln image prepare code-interpreter
	@$(PARALLEL_MAKE) $(if $(BACKEND),$(BENCH)/measure,bench-programs)
	@$(if $(NESTED),tests/nested/run --bench,tests/bench/run) $(if $(TO_DOCS),--docs) $(BACKEND:%=--backend=%) $(ONLY)
