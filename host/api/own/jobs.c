/* kiln's own routes for commands and terminals. */
#include "host/api/feeder.h"
#include "host/api/fields.h"
#include "host/api/own/follower.h"
#include "host/api/own/record.h"
#include "host/api/router.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>

#define JOBS "/kiln/v1/sandboxes/*/jobs"

static bool read_size(struct call *call, json_t *size, uint32_t *rows, uint32_t *columns) {
    uint64_t height = 0, width = 0;
    if (!read_object(
            call, size,
            FIELDS(COUNT_UP_TO(UINT16_MAX, "rows", &height), COUNT_UP_TO(UINT16_MAX, "columns", &width))) ||
        !require(call, json_object_get(size, "rows") && json_object_get(size, "columns"), "rows and columns"))
        return false;
    *rows = (uint32_t)height;
    *columns = (uint32_t)width;
    return true;
}

/* A job that waits for its leases. It borrows from the call. */
struct pending_job {
    struct call *call;
    struct process_order order;
    bool follows;
};

static void on_lent(void *data, struct leases *leases, const struct error *failure) {
    AUTO_FREE struct pending_job *pending = data;
    pending->order.leases = leases;
    if (failure)
        call_fail(pending->call, failure);
    else if (call_is_open(pending->call) || pending->call->receipt)
        follower_start(pending->call, &pending->order, pending->follows);
    else
        leases_end(leases);
    call_release(pending->call);
}

static void start_with_leases(struct pending_job job, json_t *wanted) {
    const char *name;
    json_t *time;
    json_object_foreach(wanted, name, time) {
        json_int_t lease_ms = json_is_integer(time) ? json_integer_value(time) : -1;
        if (!require(job.call, lease_ms >= 0 && (uint64_t)lease_ms <= LONGEST_TIME_MS,
                     "for each of the leases, a whole number of ms, or 0,"))
            return;
    }
    struct pending_job *pending = malloc(sizeof *pending);
    if (!pending) {
        call_fail(job.call, &NO_MEMORY);
        return;
    }
    *pending = job;
    leases_get(call_hold(job.call)->tenant, wanted, on_lent, pending);
}

static void start(struct call *call) {
    struct process_order order = {.actor = call->caller.name};
    struct kiln_job_options *job = &order.job;
    json_t *terminal = NULL, *leases = NULL;
    bool has_input = false, follows = false;
    if (!READ_BODY(call, WORDS("argv", &order.argv), TEXTS("env", &order.env), TEXT("workdir", &job->workdir),
                   TEXT("user", &job->user), TEXT("tag", &order.tag), FLAG("input", &has_input),
                   OBJECT("terminal", &terminal), COUNT("timeout_ms", &job->timeout_ms),
                   COUNT("soft_timeout_ms", &job->soft_timeout_ms),
                   COUNT_UP_TO(NSIG - 1, "soft_signal", &job->soft_signal),
                   COUNT("cpu_time_ms", &job->cpu_time_ms), COUNT("max_memory_bytes", &job->max_memory_bytes),
                   COUNT("max_processes", &job->max_processes),
                   COUNT("max_output_bytes", &job->max_output_bytes), OBJECT("leases", &leases),
                   FLAG("follow", &follows)) ||
        !require(call, json_array_size(order.argv), "an argv with a command in it") ||
        (terminal && !read_size(call, terminal, &job->rows, &job->columns)))
        return;
    job->flags = terminal ? KILN_JOB_TERMINAL : has_input ? KILN_JOB_INPUT : 0;
    if (json_object_size(leases))
        start_with_leases((struct pending_job){call, order, follows}, leases);
    else
        follower_start(call, &order, follows);
}

static void start_again(struct call *call, json_t *record) {
    if (flag_at(call->body, "follow"))
        follower_replay(call, (uint64_t)number_at(record, "id"), UINT64_MAX, true);
    else
        call_reply(call, 201, json_incref(record));
}

/* ---- Those that the audit log can answer ---- */

static bool read_number(struct call *call, uint64_t *job) {
    if (parse_count(call->segments[1], job) && *job > 0) return true;
    call_refuse(call, ESRCH, "the sandbox has no job \"%.100s\"; jobs have numbers, from 1 on",
                call->segments[1]);
    return false;
}

static void reply_with_all(struct call *call, json_t *records) {
    call_reply(call, 200, json_incref(records));
}

static void list(struct call *call) {
    records_find(call, 0, reply_with_all);
}

static void reply_with_first(struct call *call, json_t *records) {
    call_reply(call, 200, json_incref(json_array_get(records, 0)));
}

static void get(struct call *call) {
    uint64_t job;
    if (read_number(call, &job)) records_find(call, job, reply_with_first);
}

static void read_output(struct call *call) {
    uint64_t job, replay_bytes = UINT64_MAX;
    bool follows = false;
    if (read_number(call, &job) &&
        read_query(call, FIELDS(COUNT("replay", &replay_bytes), FLAG("follow", &follows))))
        follower_replay(call, job, replay_bytes, follows);
}

/* ---- Those for a job that runs ---- */

static struct process *find_running(struct call *call) {
    uint64_t job;
    if (!read_number(call, &job)) return NULL;
    struct process *process = record_process(call, job);
    if (!process) call_refuse(call, ESRCH, "the sandbox has no running job %" PRIu64, job);
    return process;
}

static void kill_job(struct call *call) {
    struct process *process = find_running(call);
    if (!process) return;
    kiln_job_cancel(process->job);
    call_confirm(call);
}

static void send_signal(struct call *call) {
    static const char *const targets[] = {
        [KILN_TO_PROCESS] = "process", [KILN_TO_GROUP] = "group", [KILN_TO_TREE] = "tree"};
    const char *name = targets[KILN_TO_GROUP];
    uint64_t number = 0;
    size_t target = 0;
    kiln_error cause;
    if (!READ_BODY(call, COUNT_UP_TO(NSIG - 1, "signal", &number), TEXT("target", &name)) ||
        !require(call, number, "a signal"))
        return;
    while (target < COUNT_OF(targets) && strcmp(targets[target], name) != 0) target++;
    if (!require(call, target < COUNT_OF(targets), "a target of process, group or tree")) return;
    struct process *process = find_running(call);
    if (process) call_conclude(call, kiln_job_signal(process->job, (int)number, target, &cause), &cause);
}

static void resize(struct call *call) {
    uint32_t rows, columns;
    kiln_error cause;
    struct process *process = read_size(call, call->body, &rows, &columns) ? find_running(call) : NULL;
    if (process) call_conclude(call, kiln_job_resize(process->job, rows, columns, &cause), &cause);
}

static size_t on_input(struct call *call, struct bytes bytes) {
    struct feeder *feeder = call->state;
    if (!feeder_flush(feeder)) return 0;
    if (buffer_append(&feeder->pending, bytes.data, bytes.len) < 0) call_fail(call, &NO_MEMORY);
    feeder_flush(feeder);
    return bytes.len;
}

static void write_input(struct call *call) {
    static const struct call_events events = {on_input, feeder_on_body_end, .on_close = feeder_on_close,
                                              .on_free = feeder_on_free};
    struct process *process = find_running(call);
    struct feeder *feeder = process ? feeder_attach(call, &events) : NULL;
    if (feeder && read_query(call, FIELDS(FLAG("close", &feeder->closes_input))))
        feeder_join(feeder, process);
}

const struct route own_job_routes[] = {
    {"POST", JOBS, start, .access = FOR_OWNER, TAKES_JSON | NEEDS_VM, .repeat = start_again},
    {"GET", JOBS, list, .access = FOR_OWNER, OUTLIVES_SANDBOX},
    {"GET", JOBS "/*", get, .access = FOR_OWNER, OUTLIVES_SANDBOX},
    {"GET", JOBS "/*/output", read_output, .access = FOR_OWNER, OUTLIVES_SANDBOX},
    {"DELETE", JOBS "/*", kill_job, .access = FOR_OWNER, NEEDS_VM},
    {"POST", JOBS "/*/input", write_input, .access = FOR_OWNER, NEEDS_VM},
    {"POST", JOBS "/*/signal", send_signal, .access = FOR_OWNER, TAKES_JSON | NEEDS_VM},
    {"POST", JOBS "/*/resize", resize, .access = FOR_OWNER, TAKES_JSON | NEEDS_VM},
    {0},
};
