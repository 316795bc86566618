/* Command-line options, described by tables that serve both the parser and the help. */
#pragma once

#include "host/cli/quantity.h"
#include <stdbool.h>
#include <stdio.h>

/* A list that ends with NULL, or is NULL when empty. It borrows its strings. */
struct words {
    const char **items;
    size_t count;
};

int words_append(struct words *words, const char *word, struct error *err);
void words_free(struct words *words);
/* Appends copies of the words that commas or spaces part, which only the second call frees. */
int words_split(struct words *words, const char *list, struct error *err);
void words_free_owned(struct words *words);

struct option_spec;

/* Checks a value, which is NULL for a flag, and stores it in the option's field. */
typedef int option_store(const struct option_spec *spec, const char *value, void *field, struct error *err);

option_store option_flag;     /* bool */
option_store option_text;     /* const char *; the last one given counts */
option_store option_list;     /* struct words; every one given counts */
option_store option_quantity; /* uint64_t, read by the spec's `quantity` */

struct option_spec {
    const char *name;       /* without its dashes */
    const char *value_name; /* NULL for a flag */
    const char *help;
    option_store *store;
    size_t offset; /* of the field, in the struct being filled */
    char letter;   /* its short form, if it has one */
    bool is_path;  /* which in a file starts at that file's folder */

    quantity_parser *quantity;
    uint64_t least;
    const char *fallback; /* the default of one that a file can set too, as it would be typed */
};

struct option_group {
    const char *title;               /* NULL to go on under the previous group's */
    const struct option_spec *specs; /* ends with a zeroed row */
};

/* Reads options up to "--" or the first other word, adds their names to `given`, and leaves *args at what
 * follows them. Both `groups` and *args end with NULL. Names are never abbreviated, so a new option cannot
 * break an old command line. */
int options_parse(const struct option_group *const *groups, char ***args, void *target, struct words *given,
                  struct error *err);

/* The first of the names in `given` that none of the groups has, or NULL. */
const char *options_find_stray(const struct option_group *const *groups, const struct words *given);

void options_print(const struct option_group *const *groups, FILE *out);
