#include "host/broker/jobs.h"

#include "host/broker/boundary.h"
#include "host/broker/holding.h"
#include "host/broker/job.h"
#include <inttypes.h>

void jobs_serve(kiln_sandbox *sandbox) {
    struct list batch;
    list_move(&sandbox->due_jobs, &batch);
    for (struct list *node; (node = list_pop(&batch));) job_serve(CONTAINER_OF(node, kiln_job, due));
}

void jobs_wake(kiln_sandbox *sandbox) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox) job_wake(job);
}

int jobs_send(kiln_sandbox *sandbox, struct error *err) {
    struct wire *wire = &sandbox->link.wire;
    for (struct list *node; wire_has_room(wire) && (node = list_pop(&sandbox->sending_jobs));) {
        kiln_job *job = CONTAINER_OF(node, kiln_job, sending);
        size_t before = wire->out.len;
        int sent = holding_update_job(job) ? job_send_next(job, wire, err) : 0;
        if (sent < 0) return -1;
        if (job->presence == JOB_ABSENT) sandbox->link.idle_bytes += wire->out.len - before; /* a release */
        if (sent) list_append(&sandbox->sending_jobs, node);
    }
    return 0;
}

bool jobs_are_settled(const kiln_sandbox *sandbox) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox)
        if (job->presence == JOB_UNSENT ? job_may_start(job) : job->is_aborted && job->presence != JOB_ABSENT)
            return false;
    return true;
}

bool jobs_are_idle(const kiln_sandbox *sandbox) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox)
        if (!job->is_unclaimed && !(job->is_runner && !job->is_aborted)) return false;
    return true;
}

static bool is_confirmed(const kiln_job *job) {
    if (!job->is_end_unconfirmed || job->presence != JOB_PRESENT) return true;
    for (int i = 0; i < 2; i++)
        if (MAX(job->outputs[i].confirmed, job->outputs[i].credited) < kiln_job_offset(job, KILN_STDOUT + i))
            return false;
    return !job->is_done && !job->is_aborted;
}

bool jobs_are_confirmed(const kiln_sandbox *sandbox) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox)
        if (!is_confirmed(job)) return false;
    return true;
}

static kiln_job *find_job(kiln_sandbox *sandbox, uint64_t id) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox)
        if (job->id == id) return job;
    return NULL;
}

static int check_id(const kiln_sandbox *sandbox, uint64_t id, struct error *err) {
    if (id % 2 == 1 && id <= sandbox->last_job_id) return 0;
    return error_set(err, EPROTO, "it named a stream that the host never opened");
}

int jobs_receive(kiln_sandbox *sandbox, const struct message *message, struct error *err) {
    if (message->type == MSG_UNKNOWN || message->type == MSG_PONG || sandbox->is_ending) return 0;
    if (check_id(sandbox, message->stream, err) < 0) return -1;
    kiln_job *job = find_job(sandbox, message->stream);
    return job && job->presence != JOB_ABSENT ? job_receive(job, message, err) : 0;
}

static bool contains(struct numbers numbers, uint64_t wanted) {
    for (size_t i = 0; i < numbers.count; i++)
        if (numbers.values[i] == wanted) return true;
    return false;
}

int jobs_check_list(const kiln_sandbox *sandbox, struct numbers guests_jobs, struct error *err) {
    if (guests_jobs.count > MAX_JOBS) return error_set(err, EPROTO, "it claims more than %d jobs", MAX_JOBS);
    for (size_t i = 0; i < guests_jobs.count; i++)
        if (check_id(sandbox, guests_jobs.values[i], err) < 0) return -1;
    return 0;
}

int jobs_relink(kiln_sandbox *sandbox, struct numbers guests_jobs, struct error *err) {
    for (size_t i = 0; i < guests_jobs.count; i++) {
        /* One that the host is done with had its release lost with the old link. */
        struct message release = {.type = MSG_RELEASE, .stream = guests_jobs.values[i]};
        const kiln_job *job = find_job(sandbox, release.stream);
        if ((!job || job->presence == JOB_ABSENT) && wire_send(&sandbox->link.wire, &release, err) < 0)
            return -1;
    }
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox) {
        job_start_clock(job);
        if (job_relink(job, contains(guests_jobs, job->id), err) < 0) return -1;
    }
    return 0;
}

static void abandon(kiln_job *job, enum kiln_reason reason, const struct error *err) {
    job->presence = JOB_ABSENT;
    if (!job_has_ended(job) || job->is_unclaimed) job_abort(job, reason, err);
    job_wake(job);
}

void jobs_abandon(kiln_sandbox *sandbox, enum kiln_reason reason, const struct error *err) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox) abandon(job, reason, err);
}

void jobs_lose_sent(kiln_sandbox *sandbox, const struct error *err) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox)
        if (job->presence != JOB_UNSENT) abandon(job, KILN_VM_LOST, err);
}

void jobs_stop_clocks(kiln_sandbox *sandbox) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox)
        if (job->is_timed) job_stop_clock(job);
}

void jobs_cancel(kiln_sandbox *sandbox) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox) kiln_job_cancel(job);
}

void jobs_leave(kiln_sandbox *sandbox) {
    struct error ignored;
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox) {
        if (!job->is_command) kiln_job_cancel(job);
        holding_update_job(job);
        list_append(&sandbox->sending_jobs, &job->sending);
    }
    if (sandbox->link.phase == LINK_UP && jobs_send(sandbox, &ignored) == 0) link_flush(&sandbox->link);
}

size_t kiln_job_list_inherited(const kiln_sandbox *sandbox, uint64_t *ids, size_t most) {
    size_t count = 0;
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox)
        if (job->is_unclaimed && count++ < most) ids[count - 1] = job->id;
    return count;
}

int kiln_job_adopt(kiln_sandbox *sandbox, uint64_t id, const struct kiln_job_options *options, kiln_job **job,
                   kiln_error *err) {
    struct kiln_job_options own;
    struct error fault;
    kiln_job *found = find_job(sandbox, id);
    if (options_copy(&own, sizeof own, options, &fault) < 0) return error_export(&fault, err);
    if (!found || !found->is_unclaimed) {
        error_format(&fault, ESRCH, "the sandbox has no inherited job %" PRIu64, id);
        error_format_remedy(&fault, "wait for on_ready, and see kiln_job_list_inherited");
        return error_export(&fault, err);
    }
    job_claim(found, &own);
    if (job) *job = found;
    return 0;
}

void kiln_job_confirm_end(kiln_sandbox *sandbox, uint64_t id) {
    kiln_job *job = find_job(sandbox, id);
    if (!job || !job->is_done || !job->is_end_unconfirmed) return;
    job->is_end_unconfirmed = false;
    job_await_guest(job);
    job_wake(job);
}
