/* The file that --journal names: a SQLite database of a map's task and of the results that it has so far.
 * Calls block, and any thread may make them. A zeroed journal keeps nothing. */
#pragma once

#include "host/cli/map/item.h"
#include "host/store/database.h"
#include <pthread.h>

struct journal {
    const char *path;
    pthread_mutex_t lock;
    struct database database;
    json_t *task;
    bool is_resumed;        /* an earlier run had the same task... */
    uint64_t earlier_count; /* ...and left this many results */
};

/* Refuses a journal that has results, unless the map resumes and its task is the same. Changes nothing yet.
 */
int journal_open(struct journal *journal, const struct task *task, struct error *err);
/* Makes it this task's. */
int journal_begin(struct journal *journal, struct error *err);
void journal_close(struct journal *journal);

enum journal_entry { JOURNAL_NOTHING, JOURNAL_SUCCESS, JOURNAL_FAILURE };

/* Returns an entry, and appends its result unless `result` is NULL. Fails if the line was another then. */
int journal_find(struct journal *journal, const struct line *line, struct buffer *result, struct error *err);
/* For the input's end: fails unless all earlier results were found. */
int journal_check_count(const struct journal *journal, uint64_t found_count, struct error *err);

int journal_add(struct journal *journal, const struct item *item, struct error *err);
