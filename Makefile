# kiln's build. `make help` lists the targets; everything made goes to build/.

VERSION := $(shell sed -n 's/^\#define KILN_VERSION "\(.*\)"/\1/p' host/include/kiln.h)
SONAME := libkiln.so.0
BUILD := build
HELPERS := $(BUILD)/libexec/kiln
JOBS := $(shell nproc)

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes -Wmissing-prototypes
LANGUAGE := -std=gnu17 -D_GNU_SOURCE -I. -Ihost/include -DKILN_HELPERS_FOLDER='"$(abspath $(HELPERS))"'
COMMON := $(LANGUAGE) $(WARNINGS) -MMD -MP
HARDENING := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong -fstack-clash-protection
LINKING := -Wl,--gc-sections,--as-needed,-z,relro,-z,now
SANITIZERS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

PROTOCOL_LIBS := -lmsgpackc -lzstd
LIBRARY_LIBS := -luv -ljansson $(PROTOCOL_LIBS)

sources = $(wildcard $(addsuffix /*.c,$(1)))
objects = $(patsubst %.c,$(BUILD)/$(1)/%.o,$(2))

BASE := $(call sources,protocol/base)
PROTOCOL := $(BASE) $(call sources,protocol protocol/tree)
GUEST := $(call sources,guest guest/workers)
VSOCK := $(call sources,host/vsock)
KEEPER := $(call sources,host/keeper)
LIBRARY := $(PROTOCOL) $(addprefix host/keeper/,control.c programs.c arguments.c) $(call sources,host/disk host/vmm host/broker)
CLI := $(call sources,host/cli)

RECIPES := $(patsubst images/%,$(HELPERS)/images/%,$(shell find images -type f))
EXAMPLES := $(patsubst docs/examples/%.c,$(BUILD)/examples/%,$(call sources,docs/examples))

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all helpers run test set-up image clean help

all: $(BUILD)/kiln $(BUILD)/libkiln.a $(BUILD)/libkiln.so $(BUILD)/kiln.pc helpers $(EXAMPLES) ## build everything

helpers: $(addprefix $(HELPERS)/,kiln-init kiln-keeper kiln-vsock) $(RECIPES)

set-up: ## install the Debian packages that are missing
	@host/set-up run

image: set-up ## build the guest kernel and the base image, once
	@$(MAKE) --no-print-directory -s -j$(JOBS) all
	@$(BUILD)/kiln image prepare

# CMD reaches the guest's shell as typed: through the environment, with no expansion by make.
run: export KILN_RUN_COMMAND := $(value CMD)
unexport CMD
run: image ## run an example in a microVM, or your own with CMD='...'
	@if [ -n "$$KILN_RUN_COMMAND" ]; then $(BUILD)/kiln run -- bash -c "$$KILN_RUN_COMMAND"; \
	else $(BUILD)/kiln run --put docs/examples/hello.py:hello.py -- python3 hello.py </dev/null; fi

clean: ## remove build/
	rm -rf $(BUILD)

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(filter-out %.d,$(MAKEFILE_LIST)) | expand -t 14

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(HARDENING) -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections $(CFLAGS) -c $< -o $@

# The jail runs helpers under a user id of its own, so they are readable by all whatever the umask.
link = mkdir -p $(@D) && $(CC) $(CFLAGS) $(LINKING) $(LDFLAGS) $^ $(1) -o $@ && chmod 755 $@

$(HELPERS)/kiln-init: $(call objects,obj,$(GUEST) $(PROTOCOL))
	$(call link,-static -s $(PROTOCOL_LIBS))

$(HELPERS)/kiln-keeper: $(call objects,obj,$(KEEPER) $(PROTOCOL))
	$(call link,-lseccomp $(PROTOCOL_LIBS))

$(HELPERS)/kiln-vsock: $(call objects,obj,$(VSOCK) $(BASE))
	$(call link,-lseccomp)

$(HELPERS)/images/%: images/%
	@mkdir -p $(@D)
	cp -p $< $@

# One object with its inner names made local, so that a static link sees only kiln_ symbols too.
$(BUILD)/libkiln.a: $(call objects,obj,$(LIBRARY))
	$(LD) -r $^ -o $(BUILD)/obj/libkiln.o
	objcopy --localize-hidden $(BUILD)/obj/libkiln.o
	rm -f $@ && $(AR) rcs $@ $(BUILD)/obj/libkiln.o

$(BUILD)/$(SONAME): $(call objects,obj,$(LIBRARY))
	$(call link,-shared -Xlinker -soname=$(SONAME) -z defs $(LIBRARY_LIBS))

$(BUILD)/libkiln.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

$(BUILD)/kiln.pc: host/kiln.pc.in host/include/kiln.h
	@mkdir -p $(@D)
	sed -e 's|@VERSION@|$(VERSION)|' -e 's|@INCLUDEDIR@|$(abspath host/include)|' \
	    -e 's|@LIBDIR@|$(abspath $(BUILD))|' -e 's|@RPATH@|-Wl,-rpath,$${libdir} |' $< > $@

$(BUILD)/kiln: $(call objects,obj,$(CLI) $(BASE)) $(BUILD)/libkiln.a
	$(call link,$(LIBRARY_LIBS))

$(BUILD)/examples/%: $(BUILD)/obj/docs/examples/%.o $(BUILD)/libkiln.a
	$(call link,$(LIBRARY_LIBS))

-include tests/tests.mk
-include $(shell find $(BUILD) -type f -name '*.d' -not -path '*/venv/*' 2>/dev/null)
