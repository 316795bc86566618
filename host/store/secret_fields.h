/* What a secret may hold. Errors never quote a value. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <jansson.h>
#include <stdbool.h>

#define SECRET_ID_PREFIX "sec_"
#define RANDOM_REFERENCE_PREFIX "v2."

int secret_check_name(const char *name, struct error *err);
int secret_check_value(const char *value, size_t len, struct error *err);
/* Without the byte order mark and the final line ends that files and programs add. */
struct bytes secret_trim(struct bytes value);
/* The rule that allows one of a secret's hosts. */
const char *secret_rule(const char *host);
/* Of a whole secret, as it is stored. */
int secret_check(const json_t *secret, struct error *err);

static inline const char *secret_text(const json_t *secret, const char *member) {
    return json_string_value(json_object_get(secret, member));
}
