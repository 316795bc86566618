/* What a job does with the guest's messages, and what it sends back. */
#include "host/broker/job.h"
#include "host/broker/secrets/secrets.h"
#include <signal.h>

/* What has been written and signalled meanwhile follows what the job has had already. */
static void take_marks(kiln_job *job, const struct started *started) {
    job->lacks_marks = false;
    job->input.start = job->input.sent = started->input_offset;
    job->signals_before = started->signal_sequence;
    job_catch_up(job, started->run_ms);
}

static int on_started(kiln_job *job, const struct message *message, struct error *err) {
    if (message->started.pid == 0 || message->started.pid > INT_MAX)
        return error_set(err, EPROTO, "an impossible process id");
    if (job->lacks_marks) take_marks(job, &message->started);
    if (job->pid) return 0;
    job->pid = (int)message->started.pid;
    job->owes_on_start = true;
    return 0;
}

/* A ring has room for one hole. A second takes the bytes between the two along. */
static void note_hole(struct receiver *output, struct hole *hole, uint64_t len) {
    if (!hole->after_bytes) *hole = (struct hole){.after_bytes = output->ring.len};
    size_t between = output->ring.len - hole->after_bytes;
    output->ring.len -= between;
    output->dropped_bytes += between;
    hole->len += between + len;
}

/* What came before the guest's first byte went to an earlier broker. */
static void begin_after_gap(kiln_job *job, struct receiver *output) {
    uint64_t most_bytes = OR_DEFAULT(job->setup.max_output_bytes, UINT64_MAX);
    job->delivered_bytes = MIN(job->delivered_bytes + output->received, most_bytes);
    output->credited = output->received;
    output->dropped_bytes = 0;
    output->owes_credit = true;
}

static int on_output(kiln_job *job, const struct message *message, struct error *err) {
    uint64_t lane = message->flow.lane;
    if (lane != LANE_STDOUT && lane != LANE_STDERR) return error_set(err, EPROTO, "output on no output lane");
    struct receiver *output = &job->outputs[lane - LANE_STDOUT];
    bool is_first = job->is_recovered && output->received == 0;
    uint64_t dropped_before = output->dropped_bytes;
    if (receiver_accept(output, message, err) < 0) return -1;
    uint64_t gap_bytes = output->dropped_bytes - dropped_before;
    if (gap_bytes && is_first)
        begin_after_gap(job, output);
    else if (gap_bytes)
        note_hole(output, &job->holes[lane - LANE_STDOUT], gap_bytes);
    return 0;
}

static int on_credit(kiln_job *job, const struct message *message, struct error *err) {
    if (message->flow.lane != LANE_INPUT) return error_set(err, EPROTO, "credit on no input lane");
    return job->lacks_marks ? 0 : sender_credit(&job->input, message->flow.offset, err);
}

static int on_usage(kiln_job *job, const struct message *message, struct error *err) {
    (void)err;
    result_set_usage(&job->result, &message->usage);
    return 0;
}

static int on_exit_report(kiln_job *job, const struct message *message, struct error *err) {
    const struct exit *exit = &message->exit;
    if (exit->code > 255 || exit->signal >= NSIG || exit->error > 4095)
        return error_set(err, EPROTO, "an impossible exit status");
    job_stop_clock(job);
    if (job->is_recovered && exit->run_ms) job->result.wall_ms = MIN(job->result.wall_ms, exit->run_ms);
    if (job->cut_for == KILN_TIMEOUT ||
        (job->is_overdue && exit->signal == SIGKILL && exit->cause == CAUSE_NONE)) {
        result_set_usage(&job->result, &exit->usage);
        job_time_out(job);
        return 0;
    }
    job->has_exited = true;
    result_from_exit(&job->result, &job->error, exit);
    if (job->cut_for != KILN_EXITED) result_from_abort(&job->result, job->cut_for);
    return 0;
}

static int (*const handlers[MSG_COUNT])(kiln_job *, const struct message *, struct error *) = {
    [MSG_STARTED] = on_started, [MSG_DATA] = on_output, [MSG_GAP] = on_output,       [MSG_END] = on_output,
    [MSG_CREDIT] = on_credit,   [MSG_USAGE] = on_usage, [MSG_EXIT] = on_exit_report,
};

int job_receive(kiln_job *job, const struct message *message, struct error *err) {
    if (job->presence == JOB_UNSENT)
        return error_set(err, EPROTO, "a message about a job that was not started");
    buffer_free(&job->start_frame);
    job_wake(job);
    if (message->type == MSG_KILLED) {
        if (job->presence != JOB_KILL_SENT) return error_set(err, EPROTO, "a kill that nobody asked for");
        job->presence = JOB_ABSENT;
        return 0;
    }
    if (!handlers[message->type]) return error_set(err, EPROTO, "a message that only the host may send");
    /* After an abort the guest has yet to learn of it, and after an exit a new link brings repeats. */
    return job_has_ended(job) ? 0 : handlers[message->type](job, message, err);
}

static bool take(bool *is_owed) {
    bool was_owed = *is_owed;
    *is_owed = false;
    return was_owed;
}

static bool next_signal(kiln_job *job, struct message *message) {
    if (job->signals_sent == job->signals_queued || job->lacks_marks) return false;
    message->type = MSG_SIGNAL;
    message->signal = job->signals[job->signals_sent++ % MAX_QUEUED_SIGNALS];
    message->signal.sequence += job->signals_before;
    return true;
}

static bool next_of_ended_job(kiln_job *job, struct message *message) {
    if (job->presence != JOB_PRESENT || !(job->is_aborted || job->is_done)) return false;
    if (job->is_end_unconfirmed) return job->is_aborted && next_signal(job, message);
    message->type = job->is_aborted ? MSG_KILL : MSG_RELEASE;
    job->presence = job->is_aborted ? JOB_KILL_SENT : JOB_ABSENT;
    job_wake(job);
    return true;
}

static bool next_order(kiln_job *job, struct message *message) {
    if (take(&job->owes_attach) || (job->told_detached && !job->is_detached)) {
        job->told_detached = false;
        message->type = MSG_ATTACH;
        message->attach = (struct attach){job->outputs[0].received, job->outputs[1].received};
    } else if (job->is_detached && !job->told_detached) {
        job->told_detached = true;
        message->type = MSG_DETACH;
    } else if (next_signal(job, message)) {
        return true;
    } else if (take(&job->owes_resize)) {
        message->type = MSG_RESIZE;
        message->resize = job->size;
    } else if (take(&job->owes_usage_request)) {
        message->type = MSG_USAGE;
    }
    return message->type != MSG_UNKNOWN;
}

static const char *missing_capability(const kiln_job *job) {
    const kiln_sandbox *sandbox = job->sandbox;
    if (job->setup.needs_describe && !sandbox->can_describe)
        return "\"" CAN_DESCRIBE "\", for extended attributes and the entries of changed files";
    if (job->setup.needs_lease && !sandbox->can_lease) return "\"" CAN_LEASE "\", for leased secrets";
    if (job->setup.needs_mount && !sandbox->can_mount) return "\"" CAN_MOUNT "\", for volumes";
    return job->setup.needs_trust && !sandbox->can_trust ? "\"" CAN_TRUST "\"" : NULL;
}

static bool refuse_if_beyond_guest(kiln_job *job) {
    const char *missing = missing_capability(job);
    struct error err;
    if (!missing) return false;
    error_format(&err, ENOTSUP, "the guest's supervisor lacks the capability %s", missing);
    error_format_remedy(&err, "bake the image again with this version of kiln");
    job_abort(job, KILN_FAILED, &err);
    return true;
}

/* A command that began now might not trust the sandbox's authority, and a cell is input to its runner. */
static bool start_awaits_trust(const kiln_job *job) {
    const kiln_job *awaited = secrets_awaited_job(job->sandbox);
    return awaited && job->is_command && !job->is_own && job->id > awaited->id;
}

static bool input_must_wait(const kiln_job *job) {
    return job->lacks_marks ||
           (job->is_runner && job->sandbox->is_ready && secrets_awaited_job(job->sandbox));
}

int job_send_next(kiln_job *job, struct wire *wire, struct error *err) {
    if (job->presence == JOB_UNSENT) {
        if (!job_may_start(job) || start_awaits_trust(job) || refuse_if_beyond_guest(job)) return 0;
        job->presence = JOB_PRESENT;
        struct bytes frame = buffer_bytes(&job->start_frame);
        return buffer_append(&wire->out, frame.data, frame.len) < 0 ? error_no_memory(err) : 1;
    }
    struct message message = {.stream = job->id};
    bool has_one = job_has_ended(job)
                       ? next_of_ended_job(job, &message)
                       : next_order(job, &message) || receiver_next(&job->outputs[0], &message) ||
                             receiver_next(&job->outputs[1], &message) ||
                             (!input_must_wait(job) && sender_next(&job->input, &message));
    return !has_one ? 0 : wire_send(wire, &message, err) < 0 ? -1 : 1;
}

int job_relink(kiln_job *job, bool guest_has_it, struct error *err) {
    job_wake(job);
    if (job->presence == JOB_UNSENT || job->presence == JOB_ABSENT) return 0;
    if (job->is_unclaimed && !job_has_ended(job) && !guest_has_it)
        kiln_job_cancel(job); /* the guest had no room for it */
    if (job_has_ended(job)) {
        job->presence = guest_has_it ? JOB_PRESENT : JOB_ABSENT;
        return 0;
    }
    if (!guest_has_it && job->start_frame.len == 0)
        return error_set(err, EPROTO, "it has forgotten a running job");

    /* Anything sent on the old link may have been lost, and the guest skips what it already has. */
    job->presence = guest_has_it ? JOB_PRESENT : JOB_UNSENT;
    job->owes_attach = job->outputs[0].owes_credit = job->outputs[1].owes_credit = true;
    job->owes_resize = job->size.rows > 0;
    job->signals_sent = job->signals_queued - MIN(job->signals_queued, MAX_QUEUED_SIGNALS);
    return sender_rewind(&job->input, job->input.start, err);
}
