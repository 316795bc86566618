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
/* The value that a file or a program's output holds, with a NUL after it; or NULL when out of memory. It has
 * no byte order mark, and no blank lines around it. One line has no end. Several each end with LF, without
 * which OpenSSH and others refuse a key. */
char *secret_tidy(struct bytes saved, size_t *len);
/* The rule that allows one of a secret's hosts. */
const char *secret_rule(const char *host);
/* Of a whole secret, as it is stored. */
int secret_check(const json_t *secret, struct error *err);
