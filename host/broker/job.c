#include "host/broker/job.h"

#include "host/broker/boundary.h"
#include "host/broker/holding.h"
#include <inttypes.h>
#include <signal.h>

#define MAX_PIECE_BYTES (256 * KIB) /* so that a pause takes effect within a large window */

static void job_free(kiln_job *job) {
    list_remove(&job->in_sandbox);
    list_remove(&job->due);
    list_remove(&job->sending);
    alarm_close(&job->alarm);
    buffer_free(&job->start_frame);
    free(job->label);
    ring_free(&job->input.ring);
    for (int i = 0; i < 2; i++) ring_free(&job->outputs[i].ring);
    free(job);
}

static int admit(const kiln_sandbox *sandbox, const struct job_setup *setup, struct error *err) {
    if (sandbox_check_open(sandbox, err) < 0) return -1;
    if (sandbox->job_count >= MAX_JOBS) {
        error_format(err, EAGAIN, "the sandbox has its limit of %d jobs", MAX_JOBS);
        return error_remedy(err, "wait for some to end, or use another sandbox");
    }
    if (check_duration("a timeout", setup->timeout_ms, err) < 0) return -1;
    return check_duration("a soft timeout", setup->soft_timeout_ms, err);
}

static kiln_job *job_new(kiln_sandbox *sandbox, uint64_t id, size_t window) {
    kiln_job *job = malloc(sizeof *job);
    if (!job) return NULL;
    struct ring ring = {.capacity = window};
    *job = (kiln_job){
        .sandbox = sandbox,
        .id = id,
        .input = {.lane = LANE_INPUT, .ring = ring},
        .outputs = {{.lane = LANE_STDOUT, .ring = ring}, {.lane = LANE_STDERR, .ring = ring}},
        .alarm = alarm_open(sandbox->broker->loop, job_on_alarm, job),
    };
    if (job->alarm) return job;
    free(job);
    return NULL;
}

int job_set_label(kiln_job *job, const char *label) {
    return label && label[0] && !(job->label = strdup(label)) ? -1 : 0;
}

void job_expect_confirmations(kiln_job *job) {
    job->is_end_unconfirmed = job->outputs[0].needs_confirming = job->outputs[1].needs_confirming = true;
}

static void enrol(kiln_job *job) {
    job->sandbox->job_count++;
    list_append(&job->sandbox->jobs, &job->in_sandbox);
    job_wake(job);
}

uint64_t job_next_id(const kiln_sandbox *sandbox) {
    return sandbox->last_job_id ? sandbox->last_job_id + 2 : 1; /* the host's streams are odd */
}

int job_create(kiln_sandbox *sandbox, const struct start *start, const struct job_setup *setup,
               kiln_job **out, struct error *err) {
    if (admit(sandbox, setup, err) < 0) return -1;
    kiln_job *job = job_new(sandbox, OR_DEFAULT(setup->id, job_next_id(sandbox)), start->window);
    if (!job) return error_no_memory(err);
    job->setup = *setup;
    job->is_command = start->argv;
    job->is_terminal = start->terminal;
    job->input.closed = job->input.end_sent = !start->input;
    if (setup->is_confirmed_by_caller) job_expect_confirmations(job);

    struct message message = {MSG_START, job->id, .start = *start};
    message.start.quiet_start = !setup->on_start;
    message.start.user = start->user && start->user[0] ? start->user : sandbox->image.user;
    if ((job_set_label(job, setup->label) < 0
             ? error_no_memory(err)
             : frame_write(&job->start_frame, &message_vocabulary, &message, err)) < 0) {
        job_free(job);
        return error_wrap(err, "start a job");
    }
    sandbox->last_job_id = MAX(sandbox->last_job_id, job->id);
    enrol(job);
    job_start_clock(job);
    if (out) *out = job;
    return 0;
}

kiln_job *job_inherit(kiln_sandbox *sandbox, uint64_t id, size_t window) {
    kiln_job *job = job_new(sandbox, id, window);
    if (!job) return NULL;
    job->setup.kind = &stream_kind;
    job->presence = JOB_PRESENT;
    enrol(job);
    return job;
}

void job_claim(kiln_job *job, const struct kiln_job_options *options) {
    job->setup.on_start = options->on_start;
    job->setup.on_output = options->on_output;
    job->setup.on_writable = options->on_writable;
    job->setup.on_soft_timeout = options->on_soft_timeout;
    job->setup.on_done = options->on_done;
    job->setup.data = options->data;
    if (options->flags & KILN_JOB_CONFIRM && !job->is_aborted) job_expect_confirmations(job);
    job->owes_on_start = job->pid != 0;
    job->is_unclaimed = job->is_paused[0] = job->is_paused[1] = false;
    kiln_job_attach(job);
}

bool job_may_start(const kiln_job *job) {
    const struct saving *saving = &job->sandbox->saving;
    bool is_too_late = saving->phase == FREEZING && job->id > saving->last_job_id;
    return job->is_own || (job->sandbox->is_ready && mounting_is_done(job->sandbox) && !is_too_late);
}

void job_wake(kiln_job *job) {
    list_append(&job->sandbox->due_jobs, &job->due);
    sandbox_wake(job->sandbox);
}

void job_abort(kiln_job *job, enum kiln_reason reason, const struct error *err) {
    if (job->is_done) return;
    /* Output that came before the clock or the VM ran out is still worth having. */
    job->discards_output |= reason != KILN_TIMEOUT && reason != KILN_VM_LOST && reason != KILN_LIFETIME;
    job->is_unclaimed &= reason == KILN_TIMEOUT; /* whoever adopts it is to hear of that */
    job_wake(job);
    if (job->is_aborted) return;

    job_stop_clock(job);
    job->is_aborted = true;
    job->error = err ? *err : (struct error){ECANCELED, "the job was cancelled", ""};
    result_from_abort(&job->result, reason);
    if (job->presence == JOB_UNSENT) job->presence = JOB_ABSENT;
    job_await_guest(job);
    /* A kill would discard the output, so until that is confirmed a signal stands in for it. */
    job->signals_sent = job->signals_queued;
    job_queue_signal(job, SIGKILL, TARGET_TREE, &(struct error){0});
}

int job_queue_signal(kiln_job *job, uint64_t number, enum target target, struct error *err) {
    if (job->signals_queued - job->signals_sent >= MAX_QUEUED_SIGNALS)
        return error_set(err, EAGAIN, "%d signals are waiting to be sent to the job already",
                         MAX_QUEUED_SIGNALS);
    job->signals[job->signals_queued % MAX_QUEUED_SIGNALS] =
        (struct signal){job->signals_queued + 1, number, target};
    job->signals_queued++;
    job_wake(job);
    return 0;
}

static void deliver(kiln_job *job, struct ring *ring, enum kiln_output from) {
    struct hole *hole = &job->holes[from == KILN_STDERR];
    struct bytes bytes = ring_peek(ring, 0);
    bytes.len = MIN(bytes.len, MAX_PIECE_BYTES);
    if (hole->after_bytes) bytes.len = MIN(bytes.len, hole->after_bytes);
    uint64_t allowed = OR_DEFAULT(job->setup.max_output_bytes, UINT64_MAX) - job->delivered_bytes;
    size_t len = MIN(bytes.len, allowed);
    job->delivered_bytes += len;
    if (len && job->setup.on_output) job->setup.on_output(job, from, bytes.data, len, job->setup.data);
    ring_consume(ring, len);
    if (hole->after_bytes) hole->after_bytes -= len;
    if (len == bytes.len) return;

    struct error err;
    error_format(&err, EFBIG, "the job was ended at its output limit of %" PRIu64 " bytes",
                 job->setup.max_output_bytes);
    error_format_remedy(&err, "raise the limit, or have it print less");
    job_abort(job, KILN_OUTPUT_LIMIT, &err);
}

static bool advance_stream(kiln_job *job) {
    for (int i = 0; i < 2; i++)
        while (job->outputs[i].ring.len && !job_is_paused(job, i) && !job->discards_output)
            deliver(job, &job->outputs[i].ring, KILN_STDOUT + i);
    if (job->is_unclaimed) return false;
    return job->is_aborted || (job->outputs[0].ring.len == 0 && job->outputs[1].ring.len == 0);
}

const struct job_kind stream_kind = {.advance = advance_stream};

static void notify(kiln_job *job, bool *is_owed, kiln_job_cb callback) {
    if (!*is_owed) return;
    *is_owed = false;
    if (callback) callback(job, job->setup.data);
}

static void finish(kiln_job *job) {
    kiln_error error;
    error_export(&job->error, &error);
    struct kiln_result result = job->result;
    result.error = error.code ? &error : NULL;
    result.dropped_bytes = job->outputs[0].dropped_bytes + job->outputs[1].dropped_bytes;

    job->is_done = true;
    if (!job->is_aborted) job_await_guest(job);
    if (job->setup.on_done) job->setup.on_done(job, &result, job->setup.data);
    if (job->setup.kind->free) job->setup.kind->free(job);
    for (int i = 0; i < 2; i++)
        if (job->outputs[i].ring.len == 0)
            ring_free(&job->outputs[i].ring); /* for the next job, while warm */
}

void job_serve(kiln_job *job) {
    if (!job->is_done) {
        notify(job, &job->owes_on_start, job->setup.on_start);
        notify(job, &job->owes_on_soft_timeout, job->setup.on_soft_timeout);
        if (!job_has_ended(job) && ring_room(&job->input.ring) > 0)
            notify(job, &job->wants_on_writable, job->setup.on_writable);
        if (job->setup.kind->advance(job) && job_has_ended(job)) finish(job);
    }
    if (job->presence != JOB_ABSENT) {
        holding_update_job(job); /* even while the link is down */
        list_append(&job->sandbox->sending_jobs, &job->sending);
    } else if (job->is_done) {
        holding_drop_job(job);
        job->sandbox->job_count--;
        job_free(job);
    }
}
