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
#define EVENTS_PER_SPARED_OUTPUT 8 /* in bytes */

#define LARGEST_HOLDING "FROM holdings ORDER BY event_bytes + output_bytes DESC, owner LIMIT 1"
#define OF_LARGEST_HOLDER "owner IS (SELECT nullif(owner, '') " LARGEST_HOLDING ")"

static int64_t free_pages(struct database *database) {
    return database_number(database, "PRAGMA freelist_count", NULL);
}

/* Only what can be removed counts, so that nothing goes to make room for what cannot. */
static bool is_too_large(struct database *database, const struct clerk_options *options) {
    return options->max_bytes &&
           (uint64_t)database_number(database, "SELECT sum(event_bytes + output_bytes) FROM holdings", NULL) >
               options->max_bytes;
}

/* The event that is next to go for its age, or 0. */
static int64_t find_expired(struct database *database, const struct clerk_options *options) {
    if (!options->retention_ms) return 0;
    return database_number(database, "SELECT id FROM events WHERE ended_ms < ?1 ORDER BY ended_ms LIMIT 1",
                           SQL_ARGUMENTS(SQL_NUMBER(time_now_ms() - (int64_t)options->retention_ms)));
}

/* Takes from the owner who holds the most, and output first. The last of it stays, or else a log that had
 * filled with events would never again keep what a command has just printed. */
static bool trim_largest_holding(struct database *database) {
    bool takes_output = database_number(database, "SELECT output_bytes > event_bytes / ?1 " LARGEST_HOLDING,
                                        SQL_ARGUMENTS(SQL_NUMBER(EVENTS_PER_SPARED_OUTPUT)));
    database_run(database,
                 takes_output
                     ? "DELETE FROM output WHERE rowid = (SELECT rowid FROM output WHERE " OF_LARGEST_HOLDER
                       " ORDER BY rowid LIMIT 1)"
                     : "DELETE FROM events WHERE id = (SELECT id FROM events WHERE " OF_LARGEST_HOLDER
                       " AND ended_ms IS NOT NULL ORDER BY ended_ms LIMIT 1)",
                 NULL);
    return !database->failure.code && sqlite3_changes(database->connection) > 0;
}

static bool remove_something(struct database *database, const struct clerk_options *options) {
    int64_t event = find_expired(database, options);
    if (event)
        database_run(database, "DELETE FROM events WHERE id = ?1", SQL_ARGUMENTS(SQL_NUMBER(event)));
    else if (is_too_large(database, options))
        return trim_largest_holding(database);
    else if (free_pages(database) > SPARE_PAGES)
        database_run(database, "PRAGMA incremental_vacuum(32)", NULL);
    else
        return false;
    return true;
}

bool prune_step(struct database *database, const struct clerk_options *options) {
    if (!find_expired(database, options) && !is_too_large(database, options) &&
        free_pages(database) <= SPARE_PAGES)
        return false;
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
