/* A job's deadlines, all on the host's clock and none in need of the guest's help. */
#include "host/broker/job.h"
#include <signal.h>

/* Nobody waits for the guest at a hard timeout, so the job's totals are asked for this long before it. */
#define USAGE_LEAD_MS 250
#define MIN_RECHECK_MS 50

uint64_t job_elapsed_ms(const kiln_job *job) {
    return job->is_timed ? fresh_now_ms(job->sandbox->broker->loop) - job->started_ms : job->result.wall_ms;
}

/* Each of these is a time since the start, or UINT64_MAX for never. */

static uint64_t soft_ms(const kiln_job *job) {
    if (job->lacks_marks) return UINT64_MAX; /* it may have ended in time, while it had no broker */
    return job->setup.soft_timeout_ms && !job->result.soft_timeout ? job->setup.soft_timeout_ms : UINT64_MAX;
}

static uint64_t hard_ms(const kiln_job *job) {
    return OR_DEFAULT(job->setup.timeout_ms, UINT64_MAX);
}

static uint64_t usage_ms(const kiln_job *job) {
    uint64_t timeout_ms = job->setup.timeout_ms;
    return timeout_ms && !job->has_asked_usage ? timeout_ms - MIN(USAGE_LEAD_MS, timeout_ms / 4) : UINT64_MAX;
}

static void set_next_alarm(kiln_job *job) {
    uint64_t next_ms = MIN(soft_ms(job), MIN(usage_ms(job), hard_ms(job))), now_ms = job_elapsed_ms(job);
    if (next_ms != UINT64_MAX) alarm_set(job->alarm, next_ms - MIN(next_ms, now_ms));
}

/* The command may have exited in time. A signal to its process does nothing if so, and its exit then tells.
 */
static void settle_overdue(kiln_job *job) {
    struct error ignored;
    job->is_overdue = true;
    job_queue_signal(job, SIGKILL, TARGET_PROCESS, &ignored);
    alarm_set(job->alarm, job->sandbox->options.grace_ms);
}

void job_start_clock(kiln_job *job) {
    const kiln_sandbox *sandbox = job->sandbox;
    bool is_paused = sandbox->saving.phase != NOT_SAVING && sandbox->saving.purpose == FOR_PAUSE;
    if (job->is_timed || job_has_ended(job) || is_paused || !(sandbox->is_ready || job->is_own)) return;
    job->is_timed = true;
    job->started_ms = fresh_now_ms(sandbox->broker->loop) - job->result.wall_ms;
    if (job->is_recovered && job_elapsed_ms(job) >= hard_ms(job))
        settle_overdue(job);
    else
        set_next_alarm(job);
}

void job_catch_up(kiln_job *job, uint64_t run_ms) {
    if (run_ms >= soft_ms(job)) job->result.soft_timeout = job->owes_on_soft_timeout = true;
    if (run_ms) job->setup.soft_timeout_ms = 0;
    if (job->is_timed && !job->is_overdue) set_next_alarm(job);
    job->is_overdue &= !run_ms; /* whatever ended it, the timeout did not */
}

void job_stop_clock(kiln_job *job) {
    job->result.wall_ms = job_elapsed_ms(job);
    job->is_timed = false;
    alarm_stop(job->alarm);
}

/* A guest that takes no more messages must not keep the job, and with it the sandbox, for ever. */
void job_await_guest(kiln_job *job) {
    const struct kiln_sandbox_options *options = &job->sandbox->options;
    if (job->presence == JOB_PRESENT && !job->is_end_unconfirmed)
        alarm_set(job->alarm, job->is_aborted ? options->grace_ms : options->silence_ms);
}

/* The job has ended, and the guest has neither confirmed its kill nor taken its release. */
static void on_guest_overdue(kiln_job *job) {
    kiln_sandbox *sandbox = job->sandbox;
    uint64_t wait_ms = job->is_aborted ? sandbox->options.grace_ms : sandbox->options.silence_ms;
    uint64_t owed_ms = saving_owed_ms(sandbox, wait_ms);
    struct error err;
    if (owed_ms) {
        alarm_set(job->alarm, MAX(owed_ms, MIN_RECHECK_MS));
    } else if (job->is_aborted) {
        error_format(&err, ETIMEDOUT,
                     "the guest did not confirm within %g s that it had killed a job, so its VM was killed",
                     (double)wait_ms / 1000);
        sandbox_end(sandbox, KILN_TIMEOUT, &err);
    } else {
        sandbox_lose(sandbox, &(struct error){ETIMEDOUT, "the guest has stopped reading its link", ""});
    }
}

void job_on_alarm(void *data) {
    kiln_job *job = data;
    struct error err;
    if (job_has_ended(job)) {
        if (job->presence != JOB_ABSENT) on_guest_overdue(job);
        return;
    }
    uint64_t now_ms = job_elapsed_ms(job);
    job_wake(job);
    if (now_ms >= soft_ms(job)) {
        job->result.soft_timeout = job->owes_on_soft_timeout = true;
        if (job->setup.soft_signal) job_queue_signal(job, job->setup.soft_signal, TARGET_GROUP, &err);
    }
    if (now_ms >= usage_ms(job)) job->has_asked_usage = job->owes_usage_request = true;
    if (now_ms < hard_ms(job))
        set_next_alarm(job);
    else
        job_time_out(job);
}

void job_time_out(kiln_job *job) {
    struct error err;
    error_format(&err, ETIMEDOUT, "the job was killed at its timeout of %g s",
                 (double)job->setup.timeout_ms / 1000);
    error_format_remedy(&err, "give it a longer timeout");
    job_abort(job, KILN_TIMEOUT, &err);
}
