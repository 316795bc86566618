/* Reads a secret's value from a file, a pipe or the keyboard, and never from the command line. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>

/* Blocks. With no path, or "-", it reads stdin, and on a terminal asks for one line without showing it.
 * Returns a string, or NULL. */
json_t *secret_input_read(const char *name, const char *path, struct error *err);
