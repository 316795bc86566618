/* The cells in the files that `kiln code` is given: a script is one, and a notebook has many. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>

/* Appends to the array `cells` a {code, language} for each. `path` may be "-", and `language` NULL, to go by
 * the file. */
int cell_file_read(json_t *cells, const char *path, const char *language, struct error *err);
