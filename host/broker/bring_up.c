#include "host/broker/bring_up.h"

#include "host/broker/job.h"

bool bring_up_is_needed(const struct image *image) {
    return image->start && (image->start[0] || image->ready[0]);
}

static void on_job_done(kiln_job *job, const struct kiln_result *result, void *data) {
    brought_up_cb *on_done = data;
    const kiln_error *cause = OR_DEFAULT(result->error, &((kiln_error){EINTR, "it was killed", ""}));
    struct error err;
    error_format(&err, ECHILD, "the image's services did not come up: %s", cause->message);
    error_format_remedy(&err, "mend its start command or its readiness check, which have no network");
    on_done(job->sandbox, result->exit_code ? &err : NULL);
}

int bring_up(kiln_sandbox *sandbox, brought_up_cb *on_done, struct error *err) {
    const struct image *image = &sandbox->image;
    uint64_t silence_ms = sandbox->options.silence_ms;
    struct start start = {.operation = CAN_BRING_UP,
                          .window = WINDOW_MIN_BYTES,
                          .argv = image->start,
                          .env = image->env,
                          .workdir = image->workdir,
                          .max_processes = sandbox->default_processes,
                          .check = image->ready,
                          .patience_ms = BRING_UP_IN_SILENCES * silence_ms};
    struct job_setup setup = {.kind = &stream_kind,
                              .timeout_ms = start.patience_ms + silence_ms,
                              .on_done = on_job_done,
                              .data = on_done};
    kiln_job *job;
    if (job_create(sandbox, &start, &setup, &job, err) < 0) return -1;
    job->is_own = true;
    job_start_clock(job);
    return 0;
}
