/* Reads the members of a reply. One that is missing, or of another type, reads as empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline const char *member_text(const json_t *object, const char *name) {
    return json_string_value(json_object_get(object, name)) ?: "";
}

static inline bool member_is(const json_t *object, const char *name, const char *text) {
    return strcmp(member_text(object, name), text) == 0;
}

static inline uint64_t member_count(const json_t *object, const char *name) {
    json_int_t count = json_integer_value(json_object_get(object, name));
    return count > 0 ? (uint64_t)count : 0;
}
