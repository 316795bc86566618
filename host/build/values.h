/* Reads JSON values that may be missing or of another kind. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define MAX_DOCUMENT_BYTES (16 * MIB)

/* These give NULL, false or 0 for what is not there. */
const char *text_at(const json_t *object, const char *key);
bool flag_at(const json_t *object, const char *key);
uint64_t count_at(const json_t *object, const char *key);

/* A list that ends with NULL, to be freed, and that borrows the array's strings. NULL when out of memory. */
const char **texts_of(const json_t *array);
bool is_array_of_texts(const json_t *value);

/* These return what the whole file holds, or NULL. Errors call it `name`. */
json_t *document_in_file(int fd, const char *name, struct error *err);
json_t *object_in_file(int fd, const char *name, struct error *err);
