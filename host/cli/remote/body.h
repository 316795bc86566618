/* The JSON object that a request carries. Members that are zero, false or NULL are left to the server's
 * defaults. The first failure is kept for the call to report, so adding needs no checks. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* A zeroed body is empty. */
struct body {
    json_t *object;
    struct error failure;
};

void body_text(struct body *body, const char *name, const char *text);
void body_count(struct body *body, const char *name, uint64_t count);
void body_flag(struct body *body, const char *name, bool flag);
/* These lists end with NULL. Each "NAME=value" of the second becomes a member of an object. */
void body_texts(struct body *body, const char *name, const char *const *texts);
void body_pairs(struct body *body, const char *name, const char *const *pairs);
/* Takes the value over, and adds it whatever it is. */
void body_value(struct body *body, const char *name, json_t *value);

/* For the caller to free; NULL on failure. */
char *body_format(const struct body *body, struct error *err);
void body_free(struct body *body);
