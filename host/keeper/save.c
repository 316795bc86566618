#include "host/keeper/save.h"

#include "host/disk/kept_image.h"
#include "host/disk/snapshot.h"
#include "host/disk/templates.h"
#include "host/keeper/storage.h"
#include "host/keeper/strays.h"
#include "host/keeper/vigil.h"
#include "host/keeper/volumes.h"
#include "protocol/base/cleanup.h"

struct task {
    struct machine *machine;
    const struct save *order;
    int session_fd;
    struct manifest manifest;
    struct folder draft;
    uint64_t stored_bytes;
};

static struct folder lent = {.parent_fd = -1, .fd = -1}; /* the latest fork's */

static bool is_lasting(const struct save *order) {
    return order->purpose == FOR_SNAPSHOT || order->purpose == FOR_PAUSE;
}

static int begin(struct task *task, struct error *err) {
    const struct plan *plan = task->machine->plan;
    const struct save *order = task->order;
    if (order->purpose != FOR_FORK)
        return snapshot_begin(&task->draft, is_lasting(order) ? plan->snapshots : plan->templates, err);
    if (folder_create(&task->draft, plan->sandboxes, order->name) == 0) return 0;
    return error_errno(err, "make a folder in %s", plan->sandboxes);
}

/* A VMM that has not done as it was told may yet do it, and leave the VM in any state. */
static int from_vmm(int status, struct error *err) {
    return status < 0 && err->code != ENOTSUP ? vigil_end(ENDING_FAULT, err) : status;
}

/* A guest can refuse to be saved, but not to be paused. */
static int halt(struct task *task, struct error *err) {
    struct machine *machine = task->machine;
    const struct driver *driver = machine->driver;
    bool *has_memory = &task->manifest.has_memory;
    if (from_vmm(driver->open(machine, err), err) < 0) return -1;
    if (*has_memory && driver->let_go && driver->let_go(machine, err) < 0) {
        if (err->code != ETIMEDOUT || task->order->purpose != FOR_PAUSE) return -1;
        *has_memory = false;
    }
    task->manifest.vmm = machine->version;
    return from_vmm(driver->stop(machine, err), err);
}

static int write_parts(struct task *task, struct error *err) {
    struct machine *machine = task->machine;
    bool has_memory = task->manifest.has_memory;
    AUTO_CLOSE int devices = storage_scratch(err);
    if (devices < 0 || (has_memory && from_vmm(machine->driver->save(machine, devices, err), err) < 0))
        return -1;

    /* What is about to be read back, or read again and again, is not worth compressing. */
    struct packing packing = {task->manifest.created_ns, is_lasting(task->order), vigil_carry_on};
    const int sources[PART_COUNT] = {machine->disk_fd, machine->ram_fd, devices, task->session_fd};
    for (enum part part = 0; part < (has_memory ? PART_COUNT : PART_DISK + 1); part++)
        if (snapshot_write_part(&task->draft, part, sources[part], &packing, err) < 0) return -1;
    if (task->order->purpose != FOR_TEMPLATE &&
        volumes_record(machine->volumes, &task->manifest, &task->draft, err) < 0)
        return -1;
    task->stored_bytes = snapshot_stored_bytes(task->draft.fd, ".");
    task->manifest.image_digest = snapshot_digest_image(machine->image_fd);
    return snapshot_write_manifest(&task->draft, &task->manifest, task->order->settings, err);
}

static int go_on(struct task *task) {
    struct error err;
    if (!task->machine->driver->go_on) return 0;
    return task->machine->driver->go_on(task->machine, &err) < 0 ? vigil_end(ENDING_FAULT, &err) : 0;
}

static int finish_template(struct task *task, struct error *err) {
    const struct plan *plan = task->machine->plan;
    snapshot_remove(plan->templates, plan->template, err); /* a stale one, if there is any */
    if (task->stored_bytes > plan->template_quota_bytes)
        return error_set(err, EDQUOT, "it is over the quota");
    templates_evict(plan->templates, plan->template_quota_bytes, task->stored_bytes);
    if (snapshot_publish(&task->draft, plan->templates, plan->template, false, err) < 0) return -1;
    templates_count_use(plan->templates, plan->template);
    return 0;
}

/* The folder stays locked until the broker has had time to lock it too. */
static int finish_fork(struct task *task, struct error *err) {
    if (kept_image_lend(&task->draft, task->machine->image_fd, vigil_carry_on, err) < 0) return -1;
    folder_close(&lent);
    lent = task->draft;
    task->draft = NO_FOLDER;
    return 0;
}

static int finish_lasting(struct task *task, struct error *err) {
    const struct machine *machine = task->machine;
    const char *shelf = machine->plan->snapshots;
    if (task->order->purpose != FOR_PAUSE) tell_broker(&(struct control){.type = CONTROL_RUNNING});
    bool may_change = machine->is_users_image || task->order->is_image_lent;
    if (kept_image_add(&task->draft, shelf, machine->image_fd, may_change, vigil_carry_on, err) < 0 ||
        snapshot_flush(&task->draft, vigil_carry_on, err) < 0)
        return -1;
    return snapshot_publish(&task->draft, shelf, task->order->name, true, err);
}

static int save(struct task *task, struct error *err) {
    const struct plan *plan = task->machine->plan;
    if (plan->bridge[0] || plan->devices[0] || !task->machine->driver->save)
        return error_set(err, ENOTSUP, "this sandbox cannot be saved");
    uint64_t purpose = task->order->purpose;
    if (begin(task, err) < 0 || halt(task, err) < 0 || write_parts(task, err) < 0) return -1;
    if (purpose != FOR_PAUSE && go_on(task) < 0) return -1;
    return (purpose == FOR_TEMPLATE ? finish_template
            : purpose == FOR_FORK   ? finish_fork
                                    : finish_lasting)(task, err);
}

void save_vm(struct machine *machine, const struct save *order, int session_fd) {
    struct task task = {machine, order, session_fd, order->manifest, .draft = NO_FOLDER};
    struct error err;
    machine->patience_ms = order->patience_ms;
    bool is_saved = save(&task, &err) == 0;
    folder_remove(&task.draft);
    if (machine->driver->maps_memory_privately) storage_empty(machine->ram_fd);
    if (is_saved) {
        struct saved saved = {.stored_bytes = task.stored_bytes, .has_memory = task.manifest.has_memory};
        tell_broker(&(struct control){CONTROL_SAVED, .saved = saved});
        if (order->purpose == FOR_PAUSE) vigil_end(ENDING_PAUSED, NULL);
    } else if (vigil.ending == GOING_ON && go_on(&task) == 0) {
        if (err.code == ENOSPC || err.code == EDQUOT) error_format_remedy(&err, "make room in KILN_HOME");
        tell_broker(&(struct control){CONTROL_SAVED,
                                      .saved = {(uint64_t)err.code, err.message, .remedy = err.remedy}});
    }
}

void save_let_go(const struct plan *plan) {
    if (lent.fd < 0) return;
    folder_close(&lent);
    strays_remove(plan);
}
