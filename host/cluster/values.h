/* Reads the members of what etcd and other nodes send. One that is missing reads as empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define NODE_NAME_BYTES 64

static inline const char *text_at(const json_t *object, const char *name) {
    return json_string_value(json_object_get(object, name)) ?: "";
}

static inline bool says(const json_t *object, const char *name, const char *text) {
    return strcmp(text_at(object, name), text) == 0;
}

/* etcd writes its numbers as strings. */
static inline int64_t number_at(const json_t *object, const char *name) {
    return json_integer_value(json_object_get(object, name)) ?: strtoll(text_at(object, name), NULL, 10);
}
