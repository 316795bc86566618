#include "host/store/prune.h"

#include "host/store/spans.h"
#include "host/store/values.h"
#include "protocol/base/io.h"
#include <signal.h>
#include <string.h>

#define STEP_MS 3
#define SPARE_PAGES 256 /* free ones that the file keeps for new events */
/* A run in another PID namespace looks dead from here, so each is given this long in any case. */
#define ORPHAN_AGE_MS (24 * 3600 * 1000LL)

static int64_t free_pages(struct database *database) {
    return database_number(database, "PRAGMA freelist_count", NULL);
}

static uint64_t used_bytes(struct database *database) {
    int64_t pages = database_number(database, "PRAGMA page_count", NULL);
    return (uint64_t)((pages - free_pages(database)) * database_number(database, "PRAGMA page_size", NULL));
}

/* The event that is next to go, or 0. */
static int64_t find_surplus(struct database *database, const struct clerk_options *options) {
    bool is_too_large = options->max_bytes && used_bytes(database) > options->max_bytes;
    if (!is_too_large && !options->retention_ms) return 0;
    int64_t before_ms = is_too_large ? INT64_MAX : time_now_ms() - (int64_t)options->retention_ms;
    return database_number(database, "SELECT id FROM events WHERE ended_ms < ?1 ORDER BY ended_ms LIMIT 1",
                           SQL_ARGUMENTS(SQL_NUMBER(before_ms)));
}

static bool remove_something(struct database *database, const struct clerk_options *options) {
    int64_t event = find_surplus(database, options);
    if (event)
        database_run(database, "DELETE FROM events WHERE id = ?1", SQL_ARGUMENTS(SQL_NUMBER(event)));
    else if (free_pages(database) > SPARE_PAGES)
        database_run(database, "PRAGMA incremental_vacuum(32)", NULL);
    else
        return false;
    return true;
}

bool prune_step(struct database *database, const struct clerk_options *options) {
    if (!find_surplus(database, options) && free_pages(database) <= SPARE_PAGES) return false;
    database_run(database, "BEGIN IMMEDIATE", NULL);
    uint64_t deadline_ms = monotonic_ms() + STEP_MS;
    bool has_more = remove_something(database, options);
    while (has_more && monotonic_ms() <= deadline_ms) has_more = remove_something(database, options);
    database_run(database, "COMMIT", NULL);
    return has_more;
}

static char *find_orphan(struct database *database) {
    const struct argument *before = SQL_ARGUMENTS(SQL_NUMBER(time_now_ms() - ORPHAN_AGE_MS));
    AUTO(rows_close)
    struct rows rows =
        database_ask(database,
                     "SELECT sandbox, json_extract(detail, '$.host_pid') FROM events "
                     "WHERE ended_ms IS NULL AND job = 0 AND sandbox IS NOT NULL AND time_ms < ?1",
                     before);
    while (rows_next(&rows)) {
        pid_t pid = (pid_t)rows_number(&rows, 1);
        if (pid > 0 && kill(pid, 0) < 0 && errno == ESRCH) return strdup(rows_text(&rows, 0));
    }
    return NULL;
}

void prune_end_orphans(struct database *database) {
    for (char *sandbox; (sandbox = find_orphan(database)); free(sandbox)) {
        database_run(database, "BEGIN IMMEDIATE", NULL);
        spans_end_all(database, sandbox, time_now_ms());
        database_run(database, "COMMIT", NULL);
    }
}
