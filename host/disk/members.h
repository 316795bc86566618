/* Reads the members of a JSON object. One that is missing, or of another type, reads as empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline const char *text_or_null(const json_t *object, const char *name) {
    return json_string_value(json_object_get(object, name));
}

static inline const char *text_at(const json_t *object, const char *name) {
    return text_or_null(object, name) ?: "";
}

static inline bool says(const json_t *object, const char *name, const char *text) {
    return strcmp(text_at(object, name), text) == 0;
}

static inline bool flag_at(const json_t *object, const char *name) {
    return json_is_true(json_object_get(object, name));
}

static inline int64_t number_at(const json_t *object, const char *name) {
    return json_integer_value(json_object_get(object, name));
}

/* A negative one reads as 0. */
static inline uint64_t count_at(const json_t *object, const char *name) {
    int64_t count = number_at(object, name);
    return count > 0 ? (uint64_t)count : 0;
}
