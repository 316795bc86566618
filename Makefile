# kiln's build. `make help` lists the targets; everything made goes to build/.

VERSION := $(shell sed -n 's/^\#define KILN_VERSION "\(.*\)"/\1/p' host/include/kiln.h)
SONAME := libkiln.so.0
BUILD := build
HELPERS := $(BUILD)/libexec/kiln
JOBS := $(shell nproc)
export KILN_BUILD := $(BUILD)

MACHINE := $(shell uname -sm)
ifneq ($(MACHINE),Linux x86_64)
ifneq ($(filter-out help clean dist,$(or $(MAKECMDGOALS),all)),)
$(error kiln runs only on Linux x86_64, and this machine is $(MACHINE))
endif
endif

# $(call helpers_at,FOLDER,WAY): where paths.c looks, after trying the way from the file that holds it.
helpers_at = -DKILN_HELPERS_FOLDER='"$(1)"' -DKILN_HELPERS_NEARBY='"$(2)"'

# Debian 12 has llhttp only as source, which is then compiled here, as strict as later versions always are.
LLHTTP_LIBS := $(shell pkg-config --libs libllhttp 2>/dev/null)
LLHTTP := $(if $(LLHTTP_LIBS),,$(addprefix llhttp/,api.c http.c llhttp.c))
LLHTTP_FLAGS := $(if $(LLHTTP),-isystem /usr/share/include/llhttp -DLLHTTP_STRICT_MODE=1)

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes -Wmissing-prototypes
DIALECT := -std=gnu17 -D_GNU_SOURCE -I. -Ihost/include $(LLHTTP_FLAGS)
BUILT_HELPERS := $(call helpers_at,$(abspath $(HELPERS)),libexec/kiln)
LANGUAGE := $(DIALECT) $(BUILT_HELPERS)
COMMON := $(LANGUAGE) $(WARNINGS) -MMD -MP
HARDENING := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong -fstack-clash-protection
LINKING := -Wl,--gc-sections,--as-needed,-z,relro,-z,now
SANITIZERS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
COMPILE = $(CC) $(DIALECT) $(WARNINGS) $(HARDENING) -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections \
    $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) $(CFLAGS) $(LINKING) $(LDFLAGS)

# msgpack-c changed the name of its library and its pkg-config file in version 6.
MSGPACK_LIBS := $(strip $(shell { pkg-config --libs msgpack-c || pkg-config --libs msgpack; } 2>/dev/null))
PROTOCOL_LIBS := $(MSGPACK_LIBS) -lzstd
KEEPER_LIBS := -ljansson $(PROTOCOL_LIBS)
PRIVATE_LIBS := -lcares $(LLHTTP_LIBS) $(KEEPER_LIBS)
LIBRARY_LIBS := -luv $(PRIVATE_LIBS)
CLI_LIBS := -lsqlite3 -lssl -lcrypto -lz $(LIBRARY_LIBS)
BUILDER_LIBS := -larchive -lssl -lcrypto -lz $(LIBRARY_LIBS)
SHARED := -shared -Xlinker -soname=$(SONAME) -z defs -z nodelete $(LIBRARY_LIBS)

sources = $(wildcard $(addsuffix /*.c,$(1)))
objects = $(patsubst %.c,$(BUILD)/$(1)/%.o,$(2))

BASE := $(call sources,protocol/base)
PROTOCOL := $(BASE) $(call sources,protocol protocol/tree)
GUEST := $(call sources,guest guest/gvisor guest/network guest/workers)
VSOCK := $(call sources,host/vsock)
NOTARY := $(call sources,host/notary)
KEEPER := $(call sources,host/disk host/keeper host/keeper/drivers) host/vmm/vfio.c $(LLHTTP)
GVISOR := $(call sources,host/gvisor) host/disk/folder.c $(addprefix host/keeper/,arguments.c control.c programs.c)
LIBRARY := $(PROTOCOL) $(addprefix host/keeper/,control.c programs.c arguments.c cgroup.c strays.c) $(addprefix host/notary/,binding.c terms.c) $(call sources,host/disk host/vmm host/loop host/egress host/broker host/broker/cells host/broker/network host/broker/secrets host/broker/volumes) $(LLHTTP)
SERVER := $(call sources,host/disk host/loop host/http host/store host/build/client host/cluster \
    host/service $(addprefix host/service/,budgets builds cron volumes) host/api $(addprefix host/api/,cluster console e2b mcp own ports)) $(LLHTTP)
BUILDER := $(call sources,host/build host/build/dockerfile host/build/oci)
CLI := $(call sources,host/cli host/cli/image host/cli/map host/cli/mcp host/cli/operator host/cli/remote) $(SERVER)

RECIPES := $(patsubst images/%,$(HELPERS)/images/%,$(shell find images -type f))
HELPER_FILES := $(addprefix $(HELPERS)/,kiln-build kiln-gvisor kiln-init kiln-keeper kiln-notary kiln-statx.so kiln-vsock \
    apparmor apparmor.in) $(RECIPES)
EXAMPLES := $(patsubst docs/examples/%.c,$(BUILD)/examples/%,$(call sources,docs/examples))

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all helpers run test set-up image kernel clean help

all: $(BUILD)/kiln $(BUILD)/libkiln.a $(BUILD)/libkiln.so $(BUILD)/kiln.pc helpers $(EXAMPLES) ## build everything

helpers: $(HELPER_FILES)

set-up: ## install the Debian packages that are missing
	@host/set-up run

image: set-up ## build the guest kernel and the base image, once
	@$(MAKE) --no-print-directory -s -j$(JOBS) all
	@$(BUILD)/kiln image prepare

kernel: ## compile a small guest kernel, for sandboxes that start sooner and take less memory
	@host/set-up kernel
	@images/build "$${KILN_IMAGES:-$${KILN_HOME:-$${XDG_DATA_HOME:-$$HOME/.local/share}/kiln}/images}" tuned-kernel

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
	$(COMPILE) $(BUILT_HELPERS) -MMD -MP -c $< -o $@

$(BUILD)/obj/llhttp/%.o: /usr/share/llhttp/%.c
	@mkdir -p $(@D)
	$(COMPILE) -w -c $< -o $@

$(foreach kind,obj asan,$(BUILD)/$(kind)/host/api/own/server.o): docs/openapi.json
$(foreach kind,obj asan,$(BUILD)/$(kind)/host/cli/map/function.o): host/cli/map/function.py
$(foreach kind,obj asan,$(BUILD)/$(kind)/host/broker/cells/languages.o): $(shell find guest/interpreters -type f)

# The jail runs helpers under a user id of its own, so they are readable by all whatever the umask.
link = mkdir -p $(@D) && $(LINK) $^ $(1) -o $@ && chmod 755 $@

$(HELPERS)/kiln-init: $(call objects,obj,$(GUEST) $(PROTOCOL))
	$(call link,-static -s $(PROTOCOL_LIBS))

$(HELPERS)/kiln-build: $(call objects,obj,$(BUILDER) $(call sources,host/disk host/egress host/http host/loop) \
    host/keeper/programs.c $(PROTOCOL) $(LLHTTP)) $(BUILD)/libkiln.a
	$(call link,$(BUILDER_LIBS))

$(HELPERS)/kiln-keeper: $(call objects,obj,$(KEEPER) $(PROTOCOL))
	$(call link,-lseccomp $(LLHTTP_LIBS) $(KEEPER_LIBS))

$(HELPERS)/kiln-gvisor: $(call objects,obj,$(GVISOR) $(PROTOCOL))
	$(call link,-larchive $(KEEPER_LIBS))

$(HELPERS)/kiln-statx.so: $(call objects,obj,guest/gvisor/statx/statx.c)
	$(call link,-shared -nostdlib -s)

$(HELPERS)/kiln-notary: $(call objects,obj,$(NOTARY) $(PROTOCOL) $(LLHTTP))
	$(call link,-lseccomp -lssl -lcrypto $(LLHTTP_LIBS) $(PROTOCOL_LIBS))

$(HELPERS)/kiln-vsock: $(call objects,obj,$(VSOCK) $(BASE))
	$(call link,-lseccomp)

$(HELPERS)/images/%: images/%
	@mkdir -p $(@D)
	cp -p $< $@

$(HELPERS)/apparmor $(HELPERS)/apparmor.in: $(HELPERS)/%: host/package/%
	@mkdir -p $(@D)
	cp -p $< $@

# $(call archive,ARCHIVE,OBJECTS,MEMBER): one member with its inner names made local, so that a static link sees
# only kiln_ symbols too.
archive = $(LD) -r $(2) -o $(3) && objcopy --localize-hidden $(3) && rm -f $(1) && $(AR) rcs $(1) $(3)

$(BUILD)/libkiln.a: $(call objects,obj,$(LIBRARY))
	$(call archive,$@,$^,$(BUILD)/obj/libkiln.o)

$(BUILD)/$(SONAME): $(call objects,obj,$(LIBRARY))
	$(call link,$(SHARED))

$(BUILD)/libkiln.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# $(call pkg_config_file,INCLUDEDIR,LIBDIR): programs get a run path, unless every loader looks in LIBDIR.
LOADER_FOLDERS := $(foreach top,/ /usr/,$(top)lib $(top)lib64 $(top)lib/x86_64-linux-gnu)
RUN_PATH := -Wl,-rpath,$${libdir}
pkg_config_file = sed -e 's|@VERSION@|$(VERSION)|' -e 's|@INCLUDEDIR@|$(1)|' -e 's|@LIBDIR@|$(2)|' \
    -e 's|@RPATH@|$(if $(filter $(LOADER_FOLDERS),$(2)),,$(RUN_PATH) )|' -e 's|@PRIVATE_LIBS@|$(PRIVATE_LIBS)|' \
    host/kiln.pc.in

$(BUILD)/kiln.pc: host/kiln.pc.in host/include/kiln.h Makefile
	@mkdir -p $(@D)
	$(call pkg_config_file,$(abspath host/include),$(abspath $(BUILD))) > $@

$(BUILD)/kiln: $(call objects,obj,$(CLI) $(PROTOCOL)) $(BUILD)/libkiln.a
	$(call link,$(CLI_LIBS))

$(BUILD)/examples/%: $(BUILD)/obj/docs/examples/%.o $(BUILD)/libkiln.a
	$(call link,$(LIBRARY_LIBS))

include host/api/console/console.mk
include host/package/package.mk
-include tests/tests.mk
-include $(shell find $(BUILD) \( -name venv -o -name clients -o -path '$(BUILD)/stage' \) -prune -o -type f -name '*.d' -print 2>/dev/null)
