#include "host/broker/warm.h"

#include "host/broker/job.h"

#define PLAIN_RUNS 2 /* last, as a small command leaves its cgroup to the next; the second takes that */
#define TIMEOUT_IN_SILENCES 5

struct warming {
    kiln_sandbox *sandbox;
    void (*on_done)(kiln_sandbox *sandbox, bool is_warm);
    const char *const *lines;
    int plain_runs;
};

static void on_command_done(kiln_job *job, const struct kiln_result *result, void *data);

/* Returns 1 if nothing is left to run. */
static int run_next(struct warming *warming) {
    kiln_sandbox *sandbox = warming->sandbox;
    const char *line = *warming->lines;
    if (line)
        warming->lines++;
    else if (warming->plain_runs++ == PLAIN_RUNS)
        return 1;
    const char *const plain[] = {"true", NULL}, *const shell[] = {"/bin/sh", "-c", line, NULL};
    struct kiln_job_options options = {sizeof options, line ? shell : plain,
                                       .timeout_ms = TIMEOUT_IN_SILENCES * sandbox->options.silence_ms,
                                       .on_done = on_command_done, .data = warming};
    kiln_job *job;
    if (kiln_job_start(sandbox, &options, &job, NULL) < 0) return -1;
    job->is_own = true;
    job_start_clock(job);
    return 0;
}

static void on_command_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)result;
    struct warming *warming = data;
    int status = job->is_aborted ? -1 : run_next(warming);
    if (status == 0) return;
    warming->on_done(warming->sandbox, status > 0);
    free(warming);
}

int warm_up(kiln_sandbox *sandbox, void (*on_done)(kiln_sandbox *sandbox, bool is_warm)) {
    struct warming *warming = malloc(sizeof *warming);
    if (!warming) return -1;
    *warming = (struct warming){sandbox, on_done, sandbox->image.warm, 0};
    if (run_next(warming) == 0) return 0;
    free(warming);
    return -1;
}
