#include "host/store/database.h"

#include "host/store/home_file.h"
#include "host/store/schema.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <jansson.h>
#include <string.h>

#define LOCK_WAIT_MS 10000
#define LOCK_POLL_US 500

/* With a write-ahead log and NORMAL, a commit is a plain write, which outlives the process. Only checkpoints
 * sync, and so a power cut can cost the last commits, but not the database. A row that REPLACE removes
 * fires its trigger only with recursive_triggers. */
static const char settings[] =
    "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST;"
    "PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 8388608; PRAGMA recursive_triggers = ON";

/* ---- Failures ---- */

#define MOVE_IT_AWAY \
    "with no kiln running, move it and its -wal and -shm files away; kiln then starts a new one"

static const struct trouble {
    int status, code;
    const char *remedy;
} troubles[] = {
    {SQLITE_FULL, ENOSPC, "make room on that disk"},
    {SQLITE_IOERR, EIO, "see whether that disk is full or failing"},
    {SQLITE_CORRUPT, EBADMSG, MOVE_IT_AWAY},
    {SQLITE_NOTADB, EBADMSG, MOVE_IT_AWAY},
    {SQLITE_ERROR, EBADMSG, MOVE_IT_AWAY},
    {SQLITE_BUSY, EBUSY, "end the other program that is writing to it"},
    {SQLITE_READONLY, EACCES, "make it and its folder writable"},
    {SQLITE_CANTOPEN, EACCES, "make it a file that you can write, in a folder that you can write"},
    {SQLITE_NOMEM, ENOMEM, ""},
    {SQLITE_INTERRUPT, ECANCELED, ""},
};

void database_fail(struct database *database, const struct error *failure) {
    if (!database->failure.code) database->failure = *failure;
}

static void fail_with(struct database *database, int status, const char *cause) {
    struct error err;
    error_format(&err, EIO, "%s: %s", database->path, cause);
    for (size_t i = 0; i < COUNT_OF(troubles); i++) {
        if (troubles[i].status != status) continue;
        err.code = troubles[i].code;
        error_format_remedy(&err, "%s", troubles[i].remedy);
    }
    database_fail(database, &err);
}

static void note(struct database *database, int status) {
    if (status != SQLITE_OK && status != SQLITE_ROW && status != SQLITE_DONE)
        fail_with(database, status, sqlite3_errmsg(database->connection));
}

int database_check(struct database *database, struct error *err) {
    if (!database->failure.code) return 0;
    *err = database->failure;
    database->failure.code = 0;
    if (database->connection && !sqlite3_get_autocommit(database->connection))
        sqlite3_exec(database->connection, "ROLLBACK", NULL, NULL, NULL);
    return -1;
}

/* ---- Statements ---- */

static sqlite3_stmt *compile(struct database *database, const char *sql) {
    sqlite3_stmt *statement = NULL;
    while ((statement = sqlite3_next_stmt(database->connection, statement)))
        if (strcmp(sqlite3_sql(statement), sql) == 0) return statement;
    note(database,
         sqlite3_prepare_v3(database->connection, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL));
    return statement;
}

static int bind_argument(sqlite3_stmt *statement, int index, const struct argument *argument) {
    const char *data = (const char *)argument->bytes.data;
    if (argument->type == SQLITE_INTEGER) return sqlite3_bind_int64(statement, index, argument->number);
    if (argument->type == SQLITE_TEXT) return sqlite3_bind_text(statement, index, data, -1, SQLITE_STATIC);
    return sqlite3_bind_blob64(statement, index, OR_DEFAULT(data, ""), argument->bytes.len, SQLITE_STATIC);
}

struct rows database_ask(struct database *database, const char *sql, const struct argument *arguments) {
    struct rows rows = {database, database->failure.code ? NULL : compile(database, sql)};
    for (int i = 0; rows.statement && arguments && arguments[i].type; i++)
        note(database, bind_argument(rows.statement, i + 1, &arguments[i]));
    return rows;
}

void database_run(struct database *database, const char *sql, const struct argument *arguments) {
    AUTO(rows_close) struct rows rows = database_ask(database, sql, arguments);
    while (rows_next(&rows)) continue;
}

int64_t database_number(struct database *database, const char *sql, const struct argument *arguments) {
    AUTO(rows_close) struct rows rows = database_ask(database, sql, arguments);
    return rows_next(&rows) ? rows_number(&rows, 0) : 0;
}

bool rows_next(struct rows *rows) {
    if (rows->database->failure.code) return false;
    int status = sqlite3_step(rows->statement);
    note(rows->database, status);
    return status == SQLITE_ROW;
}

void rows_close(struct rows *rows) {
    sqlite3_reset(rows->statement);
}

bool rows_has(const struct rows *rows, int column) {
    return sqlite3_column_type(rows->statement, column) != SQLITE_NULL;
}

int64_t rows_number(const struct rows *rows, int column) {
    return sqlite3_column_int64(rows->statement, column);
}

const char *rows_text(const struct rows *rows, int column) {
    return (const char *)sqlite3_column_text(rows->statement, column);
}

struct bytes rows_bytes(const struct rows *rows, int column) {
    const uint8_t *data = sqlite3_column_blob(rows->statement, column);
    return (struct bytes){data, data ? (size_t)sqlite3_column_bytes(rows->statement, column) : 0};
}

json_t *rows_object(const struct rows *rows, int column) {
    json_auto_t *object = json_loads(rows_text(rows, column), JSON_ALLOW_NUL, NULL);
    if (json_is_object(object)) return TAKE(object);
    fail_with(rows->database, SQLITE_CORRUPT, "a row is damaged");
    return NULL;
}

/* ---- Opening ---- */

/* SQLite's own handler sleeps up to 100 ms at a time, and others hold the lock for well under one. */
static int on_locked(void *data, int tries) {
    struct database *database = data;
    if (tries == 0) database->waiting_since_ms = monotonic_ms();
    usleep(LOCK_POLL_US);
    unsigned wait_ms = database->lock_wait_ms ? *database->lock_wait_ms : 0;
    return monotonic_ms() - database->waiting_since_ms < OR_DEFAULT(wait_ms, LOCK_WAIT_MS);
}

static void run_script(struct database *database, const char *script) {
    if (!database->failure.code) note(database, sqlite3_exec(database->connection, script, NULL, NULL, NULL));
}

static int read_version(struct database *database) {
    int version = (int)database_number(database, "PRAGMA user_version", NULL);
    if (version >= 0 && version <= schema_version) return version;
    struct error err;
    error_format(&err, ENOTSUP, "%s has version %d, and this kiln reads version %d", database->path, version,
                 schema_version);
    error_format_remedy(&err, "use a newer kiln");
    database_fail(database, &err);
    return schema_version;
}

static void migrate(struct database *database) {
    if (read_version(database) == schema_version) return;
    run_script(database, "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; BEGIN IMMEDIATE");
    /* Another process may have got there first. */
    for (int version = read_version(database); version < schema_version; version++)
        run_script(database, schema_migrations[version]);
    char ending[128];
    snprintf(ending, sizeof ending, SCHEMA_MARK "; PRAGMA user_version = %d; COMMIT", schema_version);
    run_script(database, ending);
}

/* Of two processes that both turn to WAL, one is refused without the wait for a lock. */
static int set_up(struct database *database, struct error *err) {
    for (uint64_t deadline_ms = monotonic_ms() + LOCK_WAIT_MS;; usleep(LOCK_POLL_US)) {
        run_script(database, settings);
        migrate(database);
        if (database_check(database, err) == 0) return 0;
        if (err->code != EBUSY || monotonic_ms() >= deadline_ms) return -1;
    }
}

/* SQLite would make it readable by all, and gives its other files this one's mode. One that exists is not
 * opened, since closing it would drop the locks of this process's other connections. */
static int make_file(const char *home, const char *path, struct error *err) {
    if (access(path, F_OK) == 0) return 0;
    AUTO_CLOSE int fd = home_file_open(home, DATABASE_FILE, err);
    return fd < 0 ? -1 : 0;
}

int database_open(struct database *database, const char *home, struct error *err) {
    *database = (struct database){0};
    if (home_file_path(database->path, home, DATABASE_FILE, err) < 0 ||
        make_file(home, database->path, err) < 0)
        return -1;
    note(database, sqlite3_open_v2(database->path, &database->connection,
                                   SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL));
    if (database_check(database, err) == 0) {
        sqlite3_busy_handler(database->connection, on_locked, database);
        /* Or every short-lived process would end by waiting for the disk. */
        sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
        if (set_up(database, err) == 0) return 0;
    }
    database_close(database);
    return -1;
}

void database_close(struct database *database) {
    if (!database->connection) return;
    for (sqlite3_stmt *statement; (statement = sqlite3_next_stmt(database->connection, NULL));)
        sqlite3_finalize(statement);
    sqlite3_close(TAKE(database->connection));
}
