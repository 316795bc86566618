#include "host/cli/map/spool.h"

#include <string.h>

static int open_spool(struct database *database, struct error *err) {
    strcpy(database->path, "the temporary file of results that wait their turn");
    if (sqlite3_open("", &database->connection) != SQLITE_OK) return error_no_memory(err);
    database_run(database, "PRAGMA journal_mode = OFF", NULL);
    database_run(database, "PRAGMA secure_delete = OFF", NULL);
    database_run(database, "PRAGMA cache_size = -256", NULL);
    database_run(database, "CREATE TABLE results (place INTEGER PRIMARY KEY, result BLOB)", NULL);
    return 0;
}

static int check(struct database *database, struct error *err) {
    if (database_check(database, err) == 0) return 0;
    return error_remedy(err, "set TMPDIR to a folder that has room, or leave out --ordered");
}

int spool_add(struct spool *spool, uint64_t place, struct bytes result, struct error *err) {
    struct database *database = &spool->database;
    if (!database->connection && open_spool(database, err) < 0) return -1;
    database_run(database, "INSERT INTO results VALUES (?1, ?2)",
                 SQL_ARGUMENTS(SQL_NUMBER(place), SQL_BLOB(result)));
    if (check(database, err) < 0) return -1;
    spool->count++;
    return 0;
}

int spool_take(struct spool *spool, uint64_t *place, struct buffer *onto, struct error *err) {
    if (spool->count == 0) return 0;
    struct database *database = &spool->database;
    AUTO(rows_close)
    struct rows rows =
        database_ask(database, "SELECT place, result FROM results WHERE place <= ?1 ORDER BY place LIMIT 1",
                     SQL_ARGUMENTS(SQL_NUMBER(*place)));
    if (!rows_next(&rows)) return check(database, err);
    int64_t found = rows_number(&rows, 0);
    struct bytes result = rows_bytes(&rows, 1);
    if (buffer_append(onto, result.data, result.len) < 0) return error_no_memory(err);
    rows_close(&rows);

    database_run(database, "DELETE FROM results WHERE place = ?1", SQL_ARGUMENTS(SQL_NUMBER(found)));
    spool->count--;
    *place = (uint64_t)found + 1;
    return check(database, err) < 0 ? -1 : 1;
}

void spool_close(struct spool *spool) {
    database_close(&spool->database);
}
