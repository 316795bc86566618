# Installation and packages; part of the top Makefile.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
DEB_LIBDIR := /usr/lib/x86_64-linux-gnu

.PHONY: install uninstall deb dist stage

# Under sudo the build is still done as its owner, or root's files in it would break that user's next build.
OWNER = $(shell stat -L --format='--reuid=%u --regid=%g' $(firstword $(wildcard $(BUILD)) .))
AS_OWNER = $(if $(filter 0,$(shell id -u)),$(if $(filter --reuid=0,$(OWNER)),,setpriv --clear-groups $(OWNER)))
OWNERS_MAKE = $(AS_OWNER) $(MAKE) --no-print-directory -s $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

# Each of these builds in a make of its own, so they take turns.
install: | $(filter all,$(MAKECMDGOALS))
deb: | $(filter all install,$(MAKECMDGOALS))

# These end up in C strings, sed scripts and linker options, none of which take every character.
check_folder = case '$($(1))' in [!/]* | '' | *[!A-Za-z0-9/._+-]*) \
    echo "$(1) must be an absolute path of letters, digits and /._+-, not '$($(1))'" >&2; exit 1;; esac

install: ## install under PREFIX (/usr/local); also takes LIBDIR and DESTDIR
	@$(call check_folder,PREFIX); $(call check_folder,LIBDIR)
	@+$(OWNERS_MAKE) stage STAGE=$(BUILD)/stage/install PREFIX=$(abspath $(PREFIX)) LIBDIR=$(abspath $(LIBDIR))
	@host/package/install add '$(DESTDIR)' $(INSTALLED_HELPERS) $(BUILD)/stage/install/root

uninstall: ## remove what install put under PREFIX
	@$(call check_folder,PREFIX)
	@host/package/install remove '$(DESTDIR)' $(INSTALLED_HELPERS)

deb: ## make a Debian package for this release, in build/
	@+$(OWNERS_MAKE) stage STAGE=$(BUILD)/stage/deb PREFIX=/usr LIBDIR=$(DEB_LIBDIR)
	@$(AS_OWNER) host/package/deb $(BUILD)/stage/deb/root $(VERSION) $(BUILD)/kiln_$(VERSION)_amd64.deb

dist: ## make a source tarball, in build/
	@$(AS_OWNER) host/package/dist kiln-$(VERSION) $(BUILD)/kiln-$(VERSION).tar.gz

# The stage is the installed tree, made anew each time. Only paths.c depends on the prefix, so it alone is
# compiled again: once for each file that holds the library, with the way from that file to the helpers.
STAGE := $(BUILD)/stage/install
STAGED := $(STAGE)/root$(PREFIX)
STAGED_LIBDIR := $(STAGE)/root$(LIBDIR)
INSTALLED_HELPERS := $(abspath $(PREFIX)/libexec/kiln)
PLACELESS := $(call objects,obj,$(filter-out host/broker/paths.c,$(LIBRARY)))
CLI_OBJECTS := $(call objects,obj,$(CLI) $(PROTOCOL))
DOCS := $(wildcard README.md docs/*.md docs/openapi.json)

way_from = $(shell realpath --no-symlinks --canonicalize-missing --relative-to=$(1) $(INSTALLED_HELPERS))
compile_paths = $(COMPILE) $(call helpers_at,$(INSTALLED_HELPERS),$(2)) -c host/broker/paths.c -o $(STAGE)/$(1).o

stage: helpers $(PLACELESS) $(CLI_OBJECTS)
	rm -rf $(STAGE)
	mkdir -p $(STAGED)/bin $(STAGED)/include $(STAGED)/share/doc/kiln $(STAGED_LIBDIR)/pkgconfig
	$(call compile_paths,program,$(call way_from,$(PREFIX)/bin))
	$(call compile_paths,shared,$(call way_from,$(LIBDIR)))
	$(call compile_paths,static,)
	$(call archive,$(STAGE)/program.a,$(PLACELESS) $(STAGE)/program.o,$(STAGE)/libkiln.o)
	$(call archive,$(STAGED_LIBDIR)/libkiln.a,$(PLACELESS) $(STAGE)/static.o,$(STAGE)/libkiln.o)
	$(LINK) $(CLI_OBJECTS) $(STAGE)/program.a $(CLI_LIBS) -o $(STAGED)/bin/kiln
	$(LINK) $(PLACELESS) $(STAGE)/shared.o $(SHARED) -o $(STAGED_LIBDIR)/libkiln.so.$(VERSION)
	ln -s libkiln.so.$(VERSION) $(STAGED_LIBDIR)/$(SONAME)
	ln -s $(SONAME) $(STAGED_LIBDIR)/libkiln.so
	$(call pkg_config_file,$(PREFIX)/include,$(LIBDIR)) > $(STAGED_LIBDIR)/pkgconfig/kiln.pc
	cp host/include/kiln.h $(STAGED)/include
	mkdir -p $(STAGED)/share/man/man1 $(STAGED)/share/bash-completion/completions
	$(STAGED)/bin/kiln help --man > $(STAGED)/share/man/man1/kiln.1
	$(STAGED)/bin/kiln completion > $(STAGED)/share/bash-completion/completions/kiln
	mkdir -p $(STAGED)/libexec/kiln
	cd $(HELPERS) && cp --parents $(HELPER_FILES:$(HELPERS)/%=%) '$(abspath $(STAGED))/libexec/kiln'
	cp $(DOCS) host/package/kiln.conf $(STAGED)/share/doc/kiln
	mkdir -p $(STAGED)/lib/systemd/system
	sed 's|@BINDIR@|$(PREFIX)/bin|' host/package/kiln.service.in > $(STAGED)/lib/systemd/system/kiln@.service
	tar -C docs --exclude=__pycache__ -c examples | tar -C $(STAGED)/share/doc/kiln -x
	chmod -R u=rwX,go=rX $(STAGE)/root
	chmod 644 $(STAGED_LIBDIR)/libkiln.so.$(VERSION)
