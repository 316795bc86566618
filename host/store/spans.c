#include "host/store/spans.h"

#include <jansson.h>

#define OPEN_SPANS_OF_SANDBOX "events INDEXED BY spans WHERE is_span AND ended_ms IS NULL AND sandbox = ?1"

static json_t *read_open_detail(struct database *database, const char *sandbox, uint64_t job) {
    AUTO(rows_close)
    struct rows rows = database_ask(database, "SELECT detail FROM " OPEN_SPANS_OF_SANDBOX " AND job = ?2",
                                    SQL_ARGUMENTS(SQL_TEXT(sandbox), SQL_NUMBER(job)));
    return rows_next(&rows) ? rows_object(&rows, 0) : NULL;
}

/* SQLite's json_patch would drop the members that are null. */
void spans_end(struct database *database, const char *sandbox, uint64_t job, const char *detail,
               int64_t now_ms) {
    json_auto_t *whole = read_open_detail(database, sandbox, job);
    if (!whole) return;
    AUTO_FREE char *text = json_object_update_new(whole, json_loads(detail, JSON_ALLOW_NUL, NULL)) < 0
                               ? NULL
                               : json_dumps(whole, JSON_COMPACT);
    if (!text) database_fail(database, &NO_MEMORY);
    database_run(database,
                 "UPDATE events SET ended_ms = max(?3, time_ms), detail = ?4 WHERE is_span AND sandbox = ?1 "
                 "AND job = ?2",
                 SQL_ARGUMENTS(SQL_TEXT(sandbox), SQL_NUMBER(job), SQL_NUMBER(now_ms), SQL_TEXT(text)));
}

void spans_end_all(struct database *database, const char *sandbox, int64_t now_ms) {
    database_run(database,
                 "UPDATE events SET ended_ms = max(?2, time_ms), detail = json_set(detail, '$.result', NULL) "
                 "WHERE id IN (SELECT id FROM " OPEN_SPANS_OF_SANDBOX ")",
                 SQL_ARGUMENTS(SQL_TEXT(sandbox), SQL_NUMBER(now_ms)));
}
