#include "host/cluster/mirror.h"

#include "host/cluster/batch.h"
#include "host/cluster/merge.h"
#include "protocol/base/cleanup.h"
#include <string.h>

/* For a change that the stamp misses, as where file times are whole seconds. */
#define DISTRUST_MS 30000

/* The merge is the thread's while it runs. */
struct mirror {
    struct replica *replica;
    mirror_merged *on_merged;
    void *data;
    struct merge merge;
    uv_work_t work;
    uint64_t stamp, merged_ms;
    int64_t revision;
    bool is_due, is_busy, is_closed;
};

struct mirror *mirror_open(struct replica *replica, const char *home, mirror_merged *on_merged, void *data) {
    struct mirror *mirror = malloc(sizeof *mirror);
    if (mirror) *mirror = (struct mirror){replica, on_merged, data, {.home = home}, .is_due = true};
    return mirror;
}

void mirror_close(struct mirror *mirror) {
    if (!mirror) return;
    mirror->is_closed = true;
    if (mirror->is_busy) return;
    json_decref(mirror->merge.merged);
    json_decref(mirror->merge.ours);
    free(mirror);
}

void mirror_notice(struct mirror *mirror, const char *table) {
    if (table && strcmp(table, RECORDS) != 0) return;
    mirror->is_due = true;
    mirror->revision = mirror->replica->revision;
}

int64_t mirror_revision(const struct mirror *mirror) {
    return mirror->revision;
}

static void on_sent(void *data, const struct error *failure) {
    struct mirror *mirror = data;
    const char *name;
    json_t *record;
    mirror->is_busy = false;
    mirror->is_due = true;
    if (failure) return;
    json_object_foreach(mirror->merge.ours, name, record) merge_note_sent(&mirror->merge, name, record);
    mirror_settle(mirror);
}

/* What does not fit is found again by the next merge. */
static bool send_ours(struct mirror *mirror) {
    struct batch batch = {.replica = mirror->replica};
    const char *name;
    json_t *record;
    void *next;
    json_object_foreach_safe(mirror->merge.ours, next, name, record) {
        if (batch_is_full(&batch))
            json_object_del(mirror->merge.ours, name);
        else
            batch_put(&batch, RECORDS, name, json_incref(record), NULL);
    }
    return batch_send(&batch, on_sent, mirror);
}

static void work(uv_work_t *request) {
    merge_run(&CONTAINER_OF(request, struct mirror, work)->merge);
}

static void on_worked(uv_work_t *request, int status) {
    (void)status;
    struct mirror *mirror = CONTAINER_OF(request, struct mirror, work);
    const struct error *trouble = &mirror->merge.trouble;
    json_decref(TAKE(mirror->merge.theirs));
    mirror->is_busy = false;
    if (mirror->is_closed) return mirror_close(mirror);
    mirror->is_busy = send_ours(mirror);
    mirror->on_merged(mirror->data, trouble->code ? trouble : NULL);
}

bool mirror_settle(struct mirror *mirror) {
    struct merge *merge = &mirror->merge;
    uv_loop_t *loop = mirror->replica->etcd->loop;
    if (mirror->is_busy || !mirror->replica->is_loaded) return false;
    uint64_t stamp = merge_stamp(merge->home);
    if (!mirror->is_due && stamp == mirror->stamp && uv_now(loop) < mirror->merged_ms + DISTRUST_MS)
        return true;
    mirror->stamp = stamp;
    mirror->merged_ms = uv_now(loop);
    mirror->is_due = false;
    mirror->is_busy = true;
    json_decref(merge->ours);
    merge->ours = json_object();
    merge->theirs = json_copy(replica_table(mirror->replica, RECORDS));
    uv_queue_work(loop, &mirror->work, work, on_worked);
    return false;
}
