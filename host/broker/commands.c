/* The public calls that start a command and steer a job. */
#include "host/broker/boundary.h"
#include "host/broker/job.h"
#include "host/broker/secrets/leases.h"
#include "host/broker/secrets/secrets.h"
#include "protocol/base/cleanup.h"
#include <signal.h>

#define MAX_PROCESSES (4 * 1024 * 1024ULL) /* Linux's own */
#define MIN_JOB_MEMORY_BYTES MIB

_Static_assert((int)KILN_TO_GROUP == TARGET_GROUP && (int)KILN_TO_TREE == TARGET_TREE,
               "targets pass as they are");

static size_t count_of(const char *const *texts) {
    size_t count = 0;
    while (texts && texts[count]) count++;
    return count;
}

/* In the guest a later setting replaces an earlier one. */
static const char **join_env(const char *const *const *lists, size_t list_count) {
    size_t total = 0, at = 0;
    for (size_t i = 0; i < list_count; i++) total += count_of(lists[i]);
    const char **joined = calloc(total + 1, sizeof *joined);
    for (size_t i = 0; joined && i < list_count; i++)
        for (const char *const *setting = lists[i]; setting && *setting; setting++) joined[at++] = *setting;
    return joined;
}

static int check_size(uint32_t rows, uint32_t columns, struct error *err) {
    if (check_range("a terminal height", rows, 1, UINT16_MAX, " rows", err) < 0) return -1;
    return check_range("a terminal width", columns, 1, UINT16_MAX, " columns", err);
}

static int check_options(const struct kiln_job_options *options, struct error *err) {
    if (count_of(options->argv) == 0) return error_set(err, EINVAL, "no command was given: argv is empty");
    if (options->flags & ~(uint64_t)(KILN_JOB_INPUT | KILN_JOB_TERMINAL | KILN_JOB_CONFIRM))
        return error_set(err, ENOTSUP, "a job flag is set that libkiln " KILN_VERSION " does not have");
    if (check_env(options->env, err) < 0) return -1;
    if (options->max_memory_bytes && check_range("a job's memory", options->max_memory_bytes,
                                                 MIN_JOB_MEMORY_BYTES, INT64_MAX, " bytes", err) < 0)
        return -1;
    if (check_range("a process count", options->max_processes, 0, MAX_PROCESSES, "", err) < 0 ||
        check_range("a signal number", options->soft_signal, 0, NSIG - 1, "", err) < 0 ||
        check_range("a label", strlen(OR_DEFAULT(options->label, "")), 0, MAX_LABEL_BYTES, " bytes", err) <
            0 ||
        check_range("a window", options->window_bytes, WINDOW_MIN_BYTES, WINDOW_MAX_BYTES, " bytes", err) <
            0 ||
        check_duration("a CPU time", options->cpu_time_ms, err) < 0)
        return -1;
    return check_size(options->rows, options->columns, err);
}

int job_start_command(kiln_sandbox *sandbox, const struct kiln_job_options *given, uint64_t id,
                      kiln_job **job, struct error *err) {
    struct kiln_job_options options;
    if (options_copy(&options, sizeof options, given, err) < 0) return -1;
    options.rows = OR_DEFAULT(options.rows, 24);
    options.columns = OR_DEFAULT(options.columns, 80);
    options.window_bytes = OR_DEFAULT(options.window_bytes, COMMAND_WINDOW_BYTES);
    options.max_processes = OR_DEFAULT(options.max_processes, sandbox->default_processes);
    if (check_options(&options, err) < 0) return -1;

    /* A job with an id that was kept for it goes into a template, which has no secrets. */
    const char *const *trust_env = id ? NULL : secrets_prepare_job(sandbox);
    AUTO(packed_leases_free) struct packed_leases packed = {0};
    if (leases_pack(&packed, options.leases, job_next_id(sandbox), err) < 0) return -1;
    const char *const *const envs[] = {sandbox->image.env, trust_env, options.env, packed.settings};
    AUTO_FREE const char **env = join_env(envs, COUNT_OF(envs));
    if (!env) return error_no_memory(err);

    bool is_terminal = options.flags & KILN_JOB_TERMINAL;
    struct start start = {
        .operation = "run",
        .user = options.user,
        .window = options.window_bytes,
        .input = is_terminal || options.flags & KILN_JOB_INPUT,
        .argv = options.argv,
        .env = env,
        .workdir = options.workdir && options.workdir[0] ? options.workdir : sandbox->image.workdir,
        .terminal = is_terminal,
        .size = {is_terminal ? options.rows : 0, is_terminal ? options.columns : 0},
        .cpu_time_ms = options.cpu_time_ms,
        .max_memory_bytes = options.max_memory_bytes,
        .max_processes = options.max_processes,
        .leases = packed.leases,
    };
    struct job_setup setup = {
        .kind = &stream_kind,
        .id = id,
        .needs_lease = packed.names[0],
        .is_confirmed_by_caller = options.flags & KILN_JOB_CONFIRM,
        .soft_timeout_ms = options.soft_timeout_ms,
        .soft_signal = options.soft_signal,
        .timeout_ms = options.timeout_ms,
        .max_output_bytes = options.max_output_bytes,
        .on_start = options.on_start,
        .on_writable = options.on_writable,
        .on_soft_timeout = options.on_soft_timeout,
        .on_output = options.on_output,
        .on_done = options.on_done,
        .data = options.data,
        .label = options.label,
    };
    return job_create(sandbox, &start, &setup, job, err);
}

int kiln_job_start(kiln_sandbox *sandbox, const struct kiln_job_options *options, kiln_job **job,
                   kiln_error *err) {
    struct error fault;
    return job_start_command(sandbox, options, 0, job, &fault) < 0 ? error_export(&fault, err) : 0;
}

int kiln_job_pid(const kiln_job *job) {
    return job->pid;
}

uint64_t kiln_job_id(const kiln_job *job) {
    return job->id;
}

const char *kiln_job_label(const kiln_job *job) {
    return OR_DEFAULT(job->label, "");
}

uint64_t kiln_job_offset(const kiln_job *job, enum kiln_output output) {
    const struct receiver *lane = &job->outputs[output == KILN_STDERR];
    const struct hole *hole = &job->holes[output == KILN_STDERR];
    return lane->received - lane->ring.len - (hole->after_bytes ? hole->len : 0);
}

void kiln_job_confirm(kiln_job *job, enum kiln_output output, uint64_t offset) {
    struct receiver *lane = &job->outputs[output == KILN_STDERR];
    if (offset <= lane->confirmed) return;
    lane->confirmed = offset;
    job_wake(job);
}

size_t kiln_job_write(kiln_job *job, const void *bytes, size_t len) {
    if (job->input.closed || job->setup.kind->feeds_itself || job_has_ended(job)) return len;
    size_t taken = MIN(len, ring_room(&job->input.ring));
    job->wants_on_writable |= taken < len;
    if (ring_append(&job->input.ring, bytes, taken) < 0) job_abort(job, KILN_FAILED, &NO_MEMORY);
    if (taken) job_wake(job);
    return taken;
}

void kiln_job_close_input(kiln_job *job) {
    job->input.closed |= !job->setup.kind->feeds_itself;
    job_wake(job);
}

void kiln_job_pause(kiln_job *job, enum kiln_output output) {
    job->is_paused[output == KILN_STDERR] = true;
}

void kiln_job_resume(kiln_job *job, enum kiln_output output) {
    job->is_paused[output == KILN_STDERR] = false;
    job_wake(job);
}

void kiln_job_detach(kiln_job *job) {
    if (!job->is_command) return;
    job->is_detached = job->outputs[0].allows_gaps = job->outputs[1].allows_gaps = true;
    job_wake(job);
}

void kiln_job_attach(kiln_job *job) {
    job->is_detached = false;
    job_wake(job);
}

int kiln_job_signal(kiln_job *job, int signal, enum kiln_target target, kiln_error *err) {
    struct error fault = {ESRCH, "the job has ended", ""};
    if (job_has_ended(job) || check_range("a signal number", (unsigned)signal, 1, NSIG - 1, "", &fault) < 0 ||
        check_range("a signal target", target, KILN_TO_PROCESS, KILN_TO_TREE, "", &fault) < 0 ||
        job_queue_signal(job, (uint64_t)signal, (enum target)target, &fault) < 0)
        return error_export(&fault, err);
    return 0;
}

int kiln_job_resize(kiln_job *job, uint32_t rows, uint32_t columns, kiln_error *err) {
    struct error fault = {ENOTTY, "the job has no terminal", "start it with KILN_JOB_TERMINAL"};
    if (!job->is_terminal || check_size(rows, columns, &fault) < 0) return error_export(&fault, err);
    job->size = (struct window_size){rows, columns};
    job->owes_resize = true;
    job_wake(job);
    return 0;
}

void kiln_job_cancel(kiln_job *job) {
    job_abort(job, KILN_CANCELLED, NULL);
}
