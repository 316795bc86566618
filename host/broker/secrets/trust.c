#include "host/broker/secrets/trust.h"

#include "host/broker/jobs.h"
#include "protocol/base/cleanup.h"

static void explain(const struct kiln_result *result, struct error *err) {
    const kiln_error *cause = OR_DEFAULT(result->error, &((kiln_error){EINTR, "it was killed", ""}));
    error_format(err, cause->code, "%s", cause->message);
    error_format_remedy(err, "%s", cause->remedy);
    error_format_context(err, "make the guest trust the authority for its secrets");
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    struct trust *trust = data;
    kiln_sandbox *sandbox = job->sandbox;
    bool has_failed_before = trust->failure.code;
    trust->job = NULL;
    trust->is_installed = result->exit_code == 0;
    trust->failure.code = 0;
    jobs_wake(sandbox);
    /* A sandbox that was booted anew from its disk has lost its jobs. */
    if (result->reason == KILN_VM_LOST) trust_install(trust, sandbox);
    if (trust->is_installed || result->reason == KILN_VM_LOST || result->reason == KILN_CANCELLED) return;

    explain(result, &trust->failure);
    LIST_EACH (kiln_job, other, &sandbox->jobs, in_sandbox)
        if (!has_failed_before && other->is_command && other->presence == JOB_UNSENT && other->id > job->id)
            job_abort(other, KILN_FAILED, &trust->failure);
}

static void feed(struct trust *trust) {
    if (!trust->job || !trust->certificate) return;
    kiln_job_write(trust->job, trust->certificate, strlen(trust->certificate));
    kiln_job_close_input(trust->job);
}

void trust_install(struct trust *trust, kiln_sandbox *sandbox) {
    if (trust->is_installed || trust->job) return;
    struct start start = {.operation = CAN_TRUST, .user = "root", .window = WINDOW_MIN_BYTES, .input = true};
    struct job_setup setup = {.kind = &stream_kind,
                              .needs_trust = true,
                              .timeout_ms = sandbox->options.silence_ms,
                              .on_done = on_done,
                              .data = trust};
    if (job_create(sandbox, &start, &setup, &trust->job, &(struct error){0}) == 0) feed(trust);
}

void trust_take_certificate(struct trust *trust, const char *certificate) {
    if (trust->certificate) return;
    trust->certificate = strdup(certificate);
    if (!trust->certificate) trust_lose_notary(trust, &NO_MEMORY);
    feed(trust);
}

void trust_lose_notary(struct trust *trust, const struct error *why) {
    if (trust->job && !trust->certificate) job_abort(trust->job, KILN_FAILED, why);
}

void trust_forget(struct trust *trust) {
    if (trust->job) {
        trust->job->setup.on_done = NULL;
        kiln_job_cancel(trust->job);
        jobs_wake(trust->job->sandbox);
    }
    free(trust->certificate);
    *trust = (struct trust){0};
}
