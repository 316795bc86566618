#include "host/broker/jobs.h"

#include "host/broker/job.h"

void jobs_serve(kiln_sandbox *sandbox) {
    struct list batch;
    list_move(&sandbox->due_jobs, &batch);
    for (struct list *node; (node = list_pop(&batch));) job_serve(CONTAINER_OF(node, kiln_job, due));
}

int jobs_send(kiln_sandbox *sandbox, struct error *err) {
    struct wire *wire = &sandbox->link.wire;
    for (struct list *node; wire_has_room(wire) && (node = list_pop(&sandbox->sending_jobs));) {
        int sent = job_send_next(CONTAINER_OF(node, kiln_job, sending), wire, err);
        if (sent < 0) return -1;
        if (sent) list_append(&sandbox->sending_jobs, node);
    }
    return 0;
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

int jobs_relink(kiln_sandbox *sandbox, struct numbers guests_jobs, struct error *err) {
    if (guests_jobs.count > MAX_JOBS) return error_set(err, EPROTO, "it claims more than %d jobs", MAX_JOBS);
    for (size_t i = 0; i < guests_jobs.count; i++) {
        /* One that the host is done with had its release lost with the old link. */
        struct message release = {.type = MSG_RELEASE, .stream = guests_jobs.values[i]};
        const kiln_job *job = find_job(sandbox, release.stream);
        if (check_id(sandbox, release.stream, err) < 0) return -1;
        if ((!job || job->presence == JOB_ABSENT) && wire_send(&sandbox->link.wire, &release, err) < 0)
            return -1;
    }
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox) {
        job_start_clock(job);
        if (job_relink(job, contains(guests_jobs, job->id), err) < 0) return -1;
    }
    return 0;
}

void jobs_abandon(kiln_sandbox *sandbox, enum kiln_reason reason, const struct error *err) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox) {
        job->presence = JOB_ABSENT;
        if (!job_has_ended(job)) job_abort(job, reason, err);
        job_wake(job);
    }
}

void jobs_cancel(kiln_sandbox *sandbox) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox) kiln_job_cancel(job);
}
