/* The settings that a line gives its item under --with-settings: kiln's options, by their names. */
#pragma once

#include "host/cli/map/item.h"

/* `line` has been checked, and `json` is the part of it that is the item itself, or empty. */
int line_settings_apply(struct item *item, struct bytes line, struct bytes json, struct error *err);
