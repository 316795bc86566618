/* Reads a file of `name = value` lines under `[section]` headings, as people save it. */
#pragma once

#include "protocol/base/error.h"

struct ini_entry {
    int line;
    const char *name;  /* in lower case and with dashes; of a heading, its text as it stands */
    const char *value; /* NULL for a heading */
};

/* A zeroed one is an empty file. */
struct ini {
    char *text;
    struct ini_entry *entries;
    size_t count;
};

/* Free it even if this fails. Errors name the file and the line. */
int ini_read(struct ini *ini, const char *path, struct error *err);
void ini_free(struct ini *ini);
