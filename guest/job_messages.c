/* What a job does with the host's messages, and what it sends back. */
#include "guest/job.h"

#include <signal.h>

static int attach(struct job *job, const struct attach *at, struct error *err) {
    job->is_attached = job->has_reader = job->pipes.input.owes_credit = true;
    job->told_started = job->told_exit = false;
    for (int i = 0; i < 2; i++)
        job->backlog_ends[i] = job->pipes.outputs[i].sender.start + job->pipes.outputs[i].sender.ring.len;
    if (sender_rewind(&job->pipes.outputs[0].sender, at->stdout_offset, err) < 0) return -1;
    return sender_rewind(&job->pipes.outputs[1].sender, at->stderr_offset, err);
}

/* The host sends its latest signals again on each new link, so they are numbered. */
static void send_signal(struct job *job, const struct signal *signal) {
    if (signal->sequence <= job->signals_seen) return;
    job->signals_seen = signal->sequence;
    int number = (int)signal->number;
    if (signal->target == TARGET_TREE && job->cell) {
        job->containment->signal(job->cell, number);
    } else if (job->state == JOB_RUNNING) {
        if (signal->target == TARGET_GROUP && pipes_signal_foreground(&job->pipes, number)) return;
        /* A child that has only just been forked has no group of its own yet. */
        if (signal->target != TARGET_GROUP || killpg(job->pid, number) < 0) kill(job->pid, number);
    }
}

static int receive_flow(struct job *job, const struct message *message, struct error *err) {
    uint64_t lane = message->flow.lane;
    if (message->type != MSG_CREDIT && lane == LANE_INPUT)
        return receiver_accept(&job->pipes.input, message, err);
    if (message->type == MSG_CREDIT && (lane == LANE_STDOUT || lane == LANE_STDERR))
        return sender_credit(&job->pipes.outputs[lane - LANE_STDOUT].sender, message->flow.offset, err);
    return error_set(err, EPROTO, "a message goes the wrong way on its lane");
}

int job_receive(struct job *job, const struct message *message, struct error *err) {
    if (message->type == MSG_KILL) job_kill(job);
    if (job->state > JOB_EXITED) return 0;

    switch (message->type) {
    case MSG_ATTACH: return attach(job, &message->attach, err);
    case MSG_DATA:
    case MSG_END:
    case MSG_CREDIT: return receive_flow(job, message, err);
    case MSG_DETACH: job->has_reader = false; break;
    case MSG_SIGNAL: send_signal(job, &message->signal); break;
    case MSG_RESIZE: pipes_resize(&job->pipes, message->resize); break;
    case MSG_USAGE: job->owes_usage = true; break;
    case MSG_RELEASE:
        if (job->state != JOB_EXITED) return error_set(err, EPROTO, "release of a job that has not exited");
        pipes_discard(&job->pipes);
        job->state = JOB_RELEASED;
        break;
    default: break;
    }
    return 0;
}

static uint64_t backlog_of(const struct job *job, unsigned output) {
    return job->backlog_ends[output] - MIN(job->pipes.outputs[output].sender.sent, job->backlog_ends[output]);
}

/* The longer backlog goes first, so that last words on one output are not buried in a flood on the other. */
static bool next_output(struct job *job, struct message *message) {
    if (backlog_of(job, 0) || backlog_of(job, 1)) job->next_output = backlog_of(job, 1) > backlog_of(job, 0);
    for (int tries = 0; tries < 2; tries++)
        if (sender_next(&job->pipes.outputs[job->next_output++ % 2].sender, message)) return true;
    return false;
}

static bool next_of_live_job(struct job *job, struct message *message) {
    const struct output *outputs = job->pipes.outputs;
    if (job->has_started && !job->told_started) {
        job->told_started = true;
        *message = (struct message){
            MSG_STARTED, job->id,
            .started = {(uint64_t)job->pid, job->pipes.input.received, job->signals_seen, job->exit.run_ms}};
        return true;
    }
    if (job->owes_usage) {
        job->owes_usage = false;
        message->type = MSG_USAGE;
        message->usage = job->exit.usage;
        if (job->cell) job->containment->measure(job->cell, &message->usage);
        return true;
    }
    if (receiver_next(&job->pipes.input, message)) return true;

    /* Output waits for the start, so that the host learns of them in the order in which they happened. */
    bool has_exited = job->state == JOB_EXITED;
    if ((has_exited || (job->has_reader && job->told_started)) && next_output(job, message)) return true;
    if (!has_exited || job->told_exit || !outputs[0].sender.end_sent || !outputs[1].sender.end_sent)
        return false;
    job->told_exit = true;
    *message = (struct message){MSG_EXIT, job->id, .exit = job->exit};
    return true;
}

bool job_next_message(struct job *job, struct message *message) {
    *message = (struct message){.stream = job->id};
    if (!job->is_attached) return false;
    if (job->state <= JOB_EXITED) return next_of_live_job(job, message);
    if (job->state != JOB_KILLED) return false;
    message->type = MSG_KILLED;
    job->state = JOB_RELEASED;
    task_schedule(&job->task);
    return true;
}
