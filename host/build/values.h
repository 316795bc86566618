/* Reads JSON that comes from outside, and may be of any shape. */
#pragma once

#include "host/disk/members.h"
#include "protocol/base/error.h"

#define MAX_DOCUMENT_BYTES (16 * MIB)

/* A list that ends with NULL, to be freed, and that borrows the array's strings. NULL when out of memory. */
const char **texts_of(const json_t *array);
bool is_array_of_texts(const json_t *value);

/* These return what the whole file holds, or NULL. Errors call it `name`. */
json_t *document_in_file(int fd, const char *name, struct error *err);
json_t *object_in_file(int fd, const char *name, struct error *err);
