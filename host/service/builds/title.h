/* A title: how an owner names a template, as NAME or NAME:TAG, in any case. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>

#define DEFAULT_TAG "default"
#define TITLE_NAME_BYTES 63 /* so that the whole is within TEMPLATE_NAME_BYTES */
#define TITLE_TAG_BYTES 64
#define MAX_TAGS 256 /* of one template */

struct title {
    char name[TITLE_NAME_BYTES + 1]; /* or the template's id */
    char tag[TITLE_TAG_BYTES + 1];   /* or a build's id; empty if it has none */
};

int title_parse(struct title *title, const char *text, struct error *err);
/* For where a tag makes no sense. */
int title_parse_name(struct title *title, const char *text, struct error *err);

/* Returns an array with each of those tags once, in lower case; or NULL. `words` is an array of strings, or
 * NULL; `another` may be empty. */
json_t *tags_parse(const json_t *words, const char *another, struct error *err);
