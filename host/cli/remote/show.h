/* Puts what the server says before people and programs, on stdout. All text is escaped on the way. */
#pragma once

#include "protocol/base/macros.h"
#include <jansson.h>
#include <stdint.h>

/* A few words, returned by value. */
struct phrase {
    char text[64];
};

PRINTF_LIKE(1) struct phrase phrase_of(const char *format, ...);
struct phrase phrase_of_count(uint64_t count);
struct phrase phrase_of_bytes(uint64_t bytes); /* 512M, 1.5G */
struct phrase phrase_of_ms(uint64_t ms);       /* 250ms, 45s, 4m30s, 2d3h */
/* Between now and an RFC 3339 time, or "-" if that is not one. */
struct phrase phrase_of_time_since(const char *time);
struct phrase phrase_of_time_until(const char *time);
/* Such as [#####     ]. */
struct phrase phrase_of_share(double part, double whole);

/* Each of these flushes, and a reader that has left ends the program as SIGPIPE would. */
void show_line(const char *text);
void show_json(const json_t *value); /* on one line */

/* A table is an array of rows. Adding takes a list of cells that ends with NULL. */
void table_add(json_t *table, const char *const *cells);
#define TABLE_ADD(table, ...) table_add(table, (const char *const[]){__VA_ARGS__, NULL})
void show_table(const json_t *table);

void show_flush(void);
