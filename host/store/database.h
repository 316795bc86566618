/* One connection to a home's SQLite database, for one thread at a time.
 *
 * The first failure sticks: later calls do nothing and find no rows, so that a series of statements is
 * checked once, at its end. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/error.h"
#include <limits.h>
#include <sqlite3.h>
#include <stdbool.h>

struct database {
    sqlite3 *connection; /* NULL while it is closed */
    char path[PATH_MAX];
    struct error failure; /* its code is 0 if there has been none */
    uint64_t waiting_since_ms;
    /* If set, and not 0, how long to wait for a lock in place of the usual time. Another thread may change
     * it. */
    const _Atomic unsigned *lock_wait_ms;
};

/* Makes the database or brings it up to date, if it has to. */
int database_open(struct database *database, const char *home, struct error *err);
void database_close(struct database *database);

/* Returns -1 if anything has failed since the last check. It then rolls back, and is ready for use again. */
int database_check(struct database *database, struct error *err);
void database_fail(struct database *database, const struct error *failure);

/* What a statement's ?1, ?2... stand for. It must last as long as the rows do. */
struct argument {
    int type; /* SQLite's; 0 ends a list */
    int64_t number;
    struct bytes bytes;
};

#define SQL_NUMBER(value) ((struct argument){SQLITE_INTEGER, .number = (int64_t)(value)})
#define SQL_TEXT(text) ((struct argument){SQLITE_TEXT, .bytes.data = (const uint8_t *)(text)}) /* or NULL */
#define SQL_BLOB(blob) ((struct argument){SQLITE_BLOB, .bytes = (blob)})
#define SQL_ARGUMENTS(...) ((const struct argument[]){__VA_ARGS__, {0}})

struct rows {
    struct database *database;
    sqlite3_stmt *statement;
};

/* Each distinct `sql` stays compiled, and gives one set of rows at a time. `arguments` may be NULL. */
struct rows database_ask(struct database *database, const char *sql, const struct argument *arguments);
void database_run(struct database *database, const char *sql, const struct argument *arguments);
/* The first column of the first row, or 0. */
int64_t database_number(struct database *database, const char *sql, const struct argument *arguments);

bool rows_next(struct rows *rows);
void rows_close(struct rows *rows);

/* Columns of the present row. */
bool rows_has(const struct rows *rows, int column);
int64_t rows_number(const struct rows *rows, int column);
const char *rows_text(const struct rows *rows, int column);
struct bytes rows_bytes(const struct rows *rows, int column);
/* The object that a column holds as text; NULL, and a failure, if it holds none. */
struct json_t *rows_object(const struct rows *rows, int column);
