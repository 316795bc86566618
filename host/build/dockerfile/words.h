/* Quotes, escapes and variables in a Dockerfile's arguments. There is no I/O here. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <stdbool.h>

#define BLANKS " \t"
#define MAX_WORD_BYTES MIB /* once it is expanded */

struct scope {
    json_t *variables; /* an object of strings */
    char escape;
};

/* The length of the word that the text begins with: up to a blank outside quotes and braces. */
size_t word_length(const char *text, char escape);
/* Returns an array of all its words as they are written, or NULL when out of memory. */
json_t *split_into_words(const char *text, char escape);

/* These return a string, or NULL. In a here-document quotes are ordinary characters. */
json_t *word_expand(const char *word, const struct scope *scope, struct error *err);
json_t *document_expand(const char *text, const struct scope *scope, struct error *err);
