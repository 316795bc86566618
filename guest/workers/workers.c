#include "guest/workers/workers.h"

#include "guest/workers/in_volume.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <sched.h>

static const struct {
    const char *operation;
    worker *run;
} workers[] = {
    {"read", work_read},     {"write", work_write},     {"make_folder", work_make_folder},
    {"move", work_move},     {"remove", work_remove},   {"stat", work_stat},
    {"list", work_list},     {"pack", work_pack},       {"unpack", work_unpack},
    {"watch", work_watch},   {"stats", work_stats},     {"trace", work_trace},
    {CAN_TRUST, work_trust}, {"changes", work_changes}, {"gather", work_gather},
    {"place", work_place},   {CAN_MOUNT, work_mount},
};

const char *const *worker_capabilities(void) {
    static const char *const others[] = {"run",     CAN_FREEZE,   CAN_DESCRIBE, CAN_NETWORK,
                                         CAN_LEASE, CAN_BRING_UP, CAN_FRAME};
    static const char *names[COUNT_OF(others) + COUNT_OF(workers) + 1];
    memcpy(names, others, sizeof others);
    for (size_t i = 0; i < COUNT_OF(workers); i++) names[COUNT_OF(others) + i] = workers[i].operation;
    return names;
}

bool worker_tidies_up(const char *operation) {
    return strcmp(operation, "unpack") == 0;
}

int work_flush(struct work *work, struct error *err) {
    struct bytes records = buffer_bytes(&work->out);
    buffer_consume(&work->out, records.len);
    return write_all(STDOUT_FILENO, records.data, records.len) < 0 ? error_errno(err, "send records") : 0;
}

int work_emit(struct work *work, const struct record *record, struct error *err) {
    if (frame_write(&work->out, &record_vocabulary, record, err) < 0) return -1;
    return work->out.len < 32 * KIB ? 0 : work_flush(work, err);
}

static int run(worker *chosen, const struct start *start, const struct user *user, struct error *err) {
    /* So that it does not take the CPU from the supervisor for each piece that passes through its pipe. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    struct work work = {.start = start};
    if (user_resolve_path(user, start->path, work.path, err) < 0 ||
        user_resolve_path(user, start->new_path, work.new_path, err) < 0)
        return -1;
    int status = chosen(&work, err);
    struct error later;
    if (work_flush(&work, status < 0 ? &later : err) < 0) status = -1;
    buffer_free(&work.out);
    return status;
}

int worker_run(const struct start *start, const struct user *user, struct error *err) {
    if (start->mount[0]) return run(work_in_volume, start, &(struct user){.home = "/"}, err);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        if (strcmp(start->operation, workers[i].operation) == 0) return run(workers[i].run, start, user, err);
    return error_set(err, ENOSYS, "this supervisor has no operation \"%s\"", start->operation);
}
