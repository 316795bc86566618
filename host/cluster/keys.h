/* How tables and keys are spelt in etcd. */
#pragma once

#include "host/http/encoding.h"
#include <jansson.h>

#define KEY_PREFIX "/kiln/1/"     /* with the version of all that is stored there */
#define KEY_PREFIX_END "/kiln/10" /* the first that is past them all */

/* In base64, as etcd's gateway wants it; or NULL. */
static inline json_t *value_of_raw(const void *data, size_t len) {
    struct buffer text = {0};
    json_t *value = base64_encode(&text, (struct bytes){data, len}) < 0
                        ? NULL
                        : json_stringn((const char *)buffer_bytes(&text).data, text.len);
    buffer_free(&text);
    return value;
}
