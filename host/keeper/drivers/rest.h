/* A client of Firecracker's API, which is JSON over HTTP. The VMM is not trusted: its answers are bounded,
 * and so is each wait. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <stdint.h>

/* `request` is a method and a path. This takes the body, which is NULL for none. `answer` may be NULL. A
 * refusal is ENOTSUP. */
int rest_call(int fd, const char *request, json_t *body, json_t **answer, uint64_t until_ms,
              struct error *err);
