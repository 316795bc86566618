/* Workers: the operations that are built into the supervisor. Each runs as a job of its own, in a child
 * and as the requested user, so it may block, and it reads and writes the job's stdin and stdout. */
#pragma once

#include "guest/user.h"
#include "protocol/message.h"
#include "protocol/record.h"

struct work {
    const struct start *start;
    char path[PATH_MAX], new_path[PATH_MAX]; /* absolute */
    struct buffer out;                       /* records that have not been written yet */
};

int worker_run(const struct start *start, const struct user *user, struct error *err);
/* Whether the operation has something to undo, and does so when its input ends early. */
bool worker_tidies_up(const char *operation);
/* The names of all that this supervisor can do. */
const char *const *worker_capabilities(void);

/* Queues a record, and writes the queue out when it is long. */
int work_emit(struct work *work, const struct record *record, struct error *err);
int work_flush(struct work *work, struct error *err);

typedef int worker(struct work *work, struct error *err);
worker work_read, work_write, work_make_folder, work_move, work_remove;
worker work_stat, work_list;
worker work_pack, work_unpack;
worker work_watch, work_trust;
worker work_stats, work_trace;
worker work_mount;
worker work_changes, work_gather, work_place;
