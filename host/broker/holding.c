#include "host/broker/holding.h"

#include "host/broker/boundary.h"
#include "host/broker/job.h"
#include "host/broker/session.h"
#include "protocol/base/cleanup.h"

/* A job's key is its id, which is odd. Its entry and the link's are those of a session. */
enum { KEY_MAKE = 0, KEY_LINK = 2 };

/* ---- What the VM is, as far as new jobs, saving and a boot from its disk need to know ---- */

struct held_make {
    const char *backend, *image, *release, *settings;
    uint64_t cpus, memory_bytes, disk_bytes, disk_bytes_per_s, disk_ops_per_s;
    bool is_forked, has_devices;
    const char *wanted_backend, *kernel, *initrd, *kernel_args;
    const char *mounts; /* a mount table as text, or empty */
};

struct make_frame {
    FRAME_HEAD;
    struct held_make make;
};

enum { FRAME_UNKNOWN, FRAME_MAKE, FRAME_COUNT };

/* clang-format off */
#define OF_MAKE(member) FIELD(struct held_make, member)
static const struct field *const fields[FRAME_COUNT] = {
    [FRAME_MAKE] = FIELDS(
        OF_MAKE(backend), OF_MAKE(image), OF_MAKE(release), OF_MAKE(settings), OF_MAKE(cpus), OF_MAKE(memory_bytes),
        OF_MAKE(disk_bytes), OF_MAKE(disk_bytes_per_s), OF_MAKE(disk_ops_per_s), OF_MAKE(is_forked),
        OF_MAKE(wanted_backend), OF_MAKE(kernel), OF_MAKE(initrd), OF_MAKE(kernel_args), OF_MAKE(mounts),
        OF_MAKE(has_devices)),
};
/* clang-format on */

static const struct vocabulary vocabulary = {fields, FRAME_COUNT, sizeof(struct make_frame)};

static int write_make(const kiln_sandbox *sandbox, struct buffer *out, struct error *err) {
    const struct make *make = &sandbox->kept.make;
    AUTO_FREE char *settings =
        sandbox->image.manifest ? json_dumps(sandbox->image.manifest, JSON_COMPACT) : NULL;
    if (sandbox->image.manifest && !settings) return error_no_memory(err);
    AUTO_FREE char *mounts = sandbox->mounting ? mount_table_format(&sandbox->mounting->table) : NULL;
    if (sandbox->mounting && !mounts) return error_no_memory(err);
    struct held_make held = {
        .backend = make->backend->name,
        .image = make->image,
        .release = make->kernel,
        .settings = settings,
        .cpus = make->shape.cpus,
        .memory_bytes = make->shape.memory_bytes,
        .disk_bytes = make->shape.disk_bytes,
        .disk_bytes_per_s = make->shape.disk_bytes_per_s,
        .disk_ops_per_s = make->shape.disk_ops_per_s,
        .is_forked = sandbox->kept.is_forked,
        .has_devices = make->has_devices,
        .wanted_backend = sandbox->options.backend,
        .kernel = sandbox->options.kernel,
        .initrd = sandbox->options.initrd,
        .kernel_args = sandbox->options.kernel_args,
        .mounts = mounts,
    };
    return frame_write(out, &vocabulary, &(struct make_frame){FRAME_MAKE, .make = held}, err);
}

static const char *unless_empty(const char *text) {
    return text[0] ? text : NULL;
}

static int take_options(kiln_sandbox *sandbox, const struct held_make *held, struct error *err) {
    struct kiln_sandbox_options *options = &sandbox->options;
    options->backend = unless_empty(held->wanted_backend);
    options->kernel = unless_empty(held->kernel);
    options->initrd = unless_empty(held->initrd);
    options->kernel_args = unless_empty(held->kernel_args);
    char *past = sandbox->strings;
    sandbox->strings = options_keep_strings(options);
    free(past);
    return sandbox->strings ? 0 : error_no_memory(err);
}

static int take_mounts(kiln_sandbox *sandbox, const char *text, struct error *err) {
    struct mount_table table;
    if (!text[0]) return 0;
    return mount_table_parse(&table, text, err) < 0 ? -1 : mounting_set(sandbox, &table, true, err);
}

static int take_make(kiln_sandbox *sandbox, const struct held_make *held, struct error *err) {
    struct make make = {
        .backend = backend_named(held->backend),
        .has_devices = held->has_devices,
        .shape = {.cpus = held->cpus,
                  .memory_bytes = held->memory_bytes,
                  .disk_bytes = held->disk_bytes,
                  .disk_bytes_per_s = held->disk_bytes_per_s,
                  .disk_ops_per_s = held->disk_ops_per_s},
    };
    if (!make.backend) return error_set(err, ENOTSUP, "it needs the back end %.40s", held->backend);
    snprintf(make.image, sizeof make.image, "%s", held->image);
    snprintf(make.kernel, sizeof make.kernel, "%s", held->release);
    kept_set_make(sandbox, &make);
    sandbox->kept.is_forked = held->is_forked;
    if (take_mounts(sandbox, held->mounts, err) < 0) return -1;

    json_auto_t *settings = held->settings[0] ? json_loads(held->settings, 0, NULL) : NULL;
    if (held->settings[0] && !settings) return error_no_memory(err);
    return image_from_settings(&sandbox->image, settings, err) < 0 ? -1 : take_options(sandbox, held, err);
}

int holding_take(kiln_sandbox *sandbox, const struct hold *hold, struct error *err) {
    AUTO(buffer_free) struct buffer in = {0};
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct make_frame frame;
    if (buffer_append(hold->key == KEY_MAKE ? &in : &sandbox->kept.session, hold->bytes.data,
                      hold->bytes.len) < 0)
        return error_no_memory(err);
    int got = frame_read(&reader, &in, &vocabulary, &frame, err);
    return got > 0 ? take_make(sandbox, &frame.make, err) : got;
}

/* ---- Handing over ---- */

static bool is_holding(const kiln_sandbox *sandbox) {
    return sandbox->kept.vm.is_detached && !sandbox->is_ending;
}

/* `status` is that of writing the entry, which this empties. */
static void queue(kiln_sandbox *sandbox, uint64_t key, int status, struct buffer *entry) {
    struct hold hold = {key, sandbox->last_job_id, buffer_bytes(entry)};
    sandbox->kept.vm.lacked_memory |= status < 0;
    vm_queue(&sandbox->kept.vm, &(struct control){CONTROL_HOLD, .hold = hold});
    buffer_free(entry);
}

static void queue_link(kiln_sandbox *sandbox) {
    struct buffer entry = {0};
    queue(sandbox, KEY_LINK, session_write_held_link(&sandbox->link, &entry, &(struct error){0}), &entry);
}

/* All that changes in a job's entry, as one number that is never 0. */
static uint64_t state_of(const kiln_job *job) {
    if (!job->is_command || job_is_unwanted(job)) return 1;
    return (job->started_ms + 1) << 4 | (uint64_t)(job->pid != 0) << 3 | (uint64_t)job->is_aborted << 2 |
           (uint64_t)job->result.soft_timeout << 1 | job->input.closed;
}

static void queue_job(kiln_job *job) {
    struct buffer entry = {0};
    job->held_state = state_of(job);
    queue(job->sandbox, job->id, session_write_held_job(job, &entry, &(struct error){0}), &entry);
}

void holding_begin(kiln_sandbox *sandbox) {
    struct vm *vm = &sandbox->kept.vm;
    struct buffer entry = {0};
    if (!(sandbox->options.flags & KILN_SANDBOX_DETACHED) || vm->is_detached) return;
    queue(sandbox, KEY_MAKE, write_make(sandbox, &entry, &(struct error){0}), &entry);
    queue_link(sandbox);
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox)
        if (job->presence != JOB_ABSENT) queue_job(job);
    kept_queue_lifetime(sandbox);
    vm_detach(vm);
}

bool holding_update_link(kiln_sandbox *sandbox) {
    struct vm *vm = &sandbox->kept.vm;
    if (!is_holding(sandbox)) return true;
    if (vm->is_backed_up) return false;
    queue_link(sandbox);
    return vm_flush(vm);
}

bool holding_update_job(kiln_job *job) {
    struct vm *vm = &job->sandbox->kept.vm;
    if (!is_holding(job->sandbox)) return true;
    /* A backlog grows no further, but for the last word of a process that is leaving. */
    if (vm->is_backed_up && !job->sandbox->is_leaving) return false;
    if (job->held_state == state_of(job) || job->presence == JOB_ABSENT) return !vm->is_backed_up;
    queue_job(job);
    return vm_flush(vm);
}

/* This waits for company: an entry for a job that the guest no longer has does no harm. */
void holding_drop_job(kiln_job *job) {
    if (is_holding(job->sandbox) && job->held_state) queue(job->sandbox, job->id, 0, &(struct buffer){0});
}

void holding_update_ids(kiln_sandbox *sandbox) {
    if (!is_holding(sandbox) || sandbox->kept.vm.is_backed_up) return;
    queue(sandbox, sandbox->last_job_id, 0, &(struct buffer){0});
    vm_flush(&sandbox->kept.vm);
}
