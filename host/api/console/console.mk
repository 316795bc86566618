# The files of the web console; part of the top Makefile.

CONSOLE := host/api/console
CONSOLE_FILES := $(wildcard $(addprefix $(CONSOLE)/page/*.,html css svg js))
CONSOLE_OBJECTS := $(foreach kind,obj asan,$(BUILD)/$(kind)/$(CONSOLE)/routes.o)

# Debian's node-xterm, or an unpacked npm package. Versions keep the style sheet in different places.
XTERM ?= /usr/share/nodejs/xterm
XTERM_FILES := $(wildcard $(XTERM)/lib/xterm.js) $(firstword $(wildcard $(XTERM)/css/xterm.css $(XTERM)/lib/xterm.css))

$(BUILD)/console/console-files: $(CONSOLE)/pack $(CONSOLE)/page $(CONSOLE_FILES) $(XTERM_FILES)
	@test $(words $(XTERM_FILES)) = 2 || \
	    { echo "xterm.js is not in $(XTERM); 'make set-up' installs it, as node-xterm" >&2; exit 1; }
	@mkdir -p $(@D)
	$< $(XTERM_FILES) $(CONSOLE_FILES) > $@

$(CONSOLE_OBJECTS): $(BUILD)/console/console-files
$(CONSOLE_OBJECTS): private COMPILE += -I$(BUILD)/console
$(CONSOLE_OBJECTS): private COMMON += -I$(BUILD)/console

.PHONY: lint-console
lint-tsc: lint-console
lint-console: $(BUILD)/clients/node/installed
	$(<D)/node_modules/.bin/tsc --noEmit --strict --allowJs --checkJs --skipLibCheck --target es2023 --module es2022 \
	    --moduleResolution bundler --lib es2023,dom,dom.iterable $(filter %.js,$(CONSOLE_FILES))
