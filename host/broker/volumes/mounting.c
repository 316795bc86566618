#include "host/broker/volumes/mounting.h"

#include "host/broker/job.h"
#include "protocol/base/cleanup.h"

int mounting_set(kiln_sandbox *sandbox, const struct mount_table *table, bool is_mounted, struct error *err) {
    free(TAKE(sandbox->mounting));
    sandbox->options.mounts = NULL;
    sandbox->options.volume_owner = NULL;
    if (table->count == 0) return 0;
    struct mounting *mounting = sandbox->mounting = malloc(sizeof *mounting);
    if (!mounting) return error_no_memory(err);
    *mounting = (struct mounting){*table, .phase = is_mounted ? IS_MOUNTED : OWES_MOUNTING};
    for (size_t i = 0; i < table->count; i++) {
        const struct mount_row *row = &mounting->table.rows[i];
        mounting->list[i] = (struct kiln_mount){row->name, row->path,
                                                (row->is_read_only ? KILN_MOUNT_READ_ONLY : 0) |
                                                    (row->yields ? KILN_MOUNT_YIELDS : 0)};
    }
    sandbox->options.mounts = mounting->list;
    sandbox->options.volume_owner = mounting->table.owner;
    return 0;
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)data;
    kiln_sandbox *sandbox = job->sandbox;
    if (sandbox->is_ending || !sandbox->mounting || sandbox->mounting->phase != IS_BEING_MOUNTED) return;
    if (result->exit_code == 0) {
        sandbox->mounting->phase = IS_MOUNTED;
        link_cut(&sandbox->link);
        return;
    }
    const kiln_error *cause = OR_DEFAULT(result->error, &((kiln_error){EINTR, "it was killed", ""}));
    struct error err;
    error_format(&err, cause->code == ENOTSUP ? ENOTSUP : EIO, "the volumes could not be mounted: %s",
                 cause->message);
    if (cause->code == ENOTSUP) error_format_remedy(&err, "%s", cause->remedy);
    sandbox->kept.how.is_from_template = false; /* a boot would fare no better */
    sandbox_lose(sandbox, &err);
}

static int start_job(kiln_sandbox *sandbox, struct error *err) {
    const struct mount_table *table = &sandbox->mounting->table;
    const char *paths[MAX_MOUNTS + 1] = {0};
    for (size_t i = 0; i < table->count; i++) paths[i] = table->rows[i].path;
    struct start start = {.operation = CAN_MOUNT,
                          .user = "0",
                          .window = WINDOW_MIN_BYTES,
                          .paths = paths,
                          .patience_ms = sandbox->options.silence_ms};
    struct job_setup setup = {
        .kind = &stream_kind, .needs_mount = true, .timeout_ms = 2 * start.patience_ms, .on_done = on_done};
    kiln_job *job;
    if (job_create(sandbox, &start, &setup, &job, err) < 0) return -1;
    job->is_own = true;
    job_start_clock(job);
    return 0;
}

void mounting_begin(kiln_sandbox *sandbox) {
    struct error err;
    if (!sandbox->mounting || sandbox->mounting->phase != OWES_MOUNTING) return;
    sandbox->mounting->phase = IS_BEING_MOUNTED;
    vm_order(&sandbox->kept.vm, &(struct control){.type = CONTROL_PLUG});
    if (start_job(sandbox, &err) < 0) sandbox_lose(sandbox, &err);
}

bool mounting_is_done(const kiln_sandbox *sandbox) {
    return !sandbox->mounting || sandbox->mounting->phase == IS_MOUNTED;
}

const char *mounting_written(const kiln_sandbox *sandbox) {
    const struct mount_row *row = sandbox->mounting ? mount_table_written(&sandbox->mounting->table) : NULL;
    return row ? row->name : NULL;
}

const struct kiln_mount *kiln_sandbox_mounts(const kiln_sandbox *sandbox) {
    static const struct kiln_mount none;
    return sandbox->mounting ? sandbox->mounting->list : &none;
}
