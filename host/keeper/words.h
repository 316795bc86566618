/* Builds a command line. Running out of room is noticed once, at the end. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

struct words {
    const char *argv[192]; /* ends with NULL */
    size_t count, text_used;
    char text[4096];
    bool overflowed;
};

/* Borrows the strings. */
void words_add_all(struct words *words, const char *const *list);
#define WORDS_ADD(words, ...) words_add_all(words, (const char *const[]){__VA_ARGS__, NULL})
/* Makes a string that lives as long as the words, without adding it. */
PRINTF_LIKE(2) const char *words_format(struct words *words, const char *format, ...);
int words_check(const struct words *words, struct error *err);
