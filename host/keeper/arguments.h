/* Builds a command line. Running out of room is noticed once, at the end. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

struct arguments {
    const char *argv[384]; /* ends with NULL */
    size_t count, text_used;
    char text[12288];
    bool overflowed;
};

/* Borrows the strings. */
void arguments_add_all(struct arguments *args, const char *const *list);
#define ARGUMENTS_ADD(args, ...) arguments_add_all(args, (const char *const[]){__VA_ARGS__, NULL})
/* Makes a string that lives as long as the arguments, without adding it. */
PRINTF_LIKE(2) const char *arguments_format(struct arguments *args, const char *format, ...);
int arguments_check(const struct arguments *args, struct error *err);
