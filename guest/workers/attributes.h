/* The extended attributes of a file whose names begin with a prefix, as "name=value" without it. */
#pragma once

#include "protocol/base/error.h"

/* Follows a symlink. Leaves out what cannot be read or put as such a text, and all beyond 64 KiB. The list
 * ends with NULL, and lasts until the next call. */
const char *const *attributes_read(const char *path, const char *prefix);
/* Leaves the file with these, and with no others of the prefix. */
int attributes_replace(int fd, const char *prefix, const char *const *attributes, struct error *err);
