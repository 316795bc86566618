#include "host/broker/warm.h"

#include "host/broker/cells/cells.h"
#include "host/broker/job.h"

#define PLAIN_RUNS 2 /* last, as a small command leaves its cgroup to the next; the second takes that */
#define TIMEOUT_IN_SILENCES 5

struct warming {
    kiln_sandbox *sandbox;
    void (*on_done)(kiln_sandbox *sandbox, bool is_warm);
    void *cells; /* an iterator */
    const char *const *lines;
    int plain_runs;
};

static void go_on(struct warming *warming, bool has_failed);

static uint64_t timeout_ms(const struct warming *warming) {
    return TIMEOUT_IN_SILENCES * warming->sandbox->options.silence_ms;
}

static void on_cell_done(kiln_cell *cell, const struct kiln_cell_result *result, void *data) {
    (void)cell;
    go_on(data, result->error);
}

static int run_cell(struct warming *warming) {
    void *cell = warming->cells;
    warming->cells = json_object_iter_next(warming->sandbox->image.warm_cells, cell);
    struct kiln_cell_options options = {sizeof options,
                                        .code = json_string_value(json_object_iter_value(cell)),
                                        .language = json_object_iter_key(cell),
                                        .timeout_ms = timeout_ms(warming),
                                        .on_done = on_cell_done,
                                        .data = warming};
    return cells_warm(warming->sandbox, &options, &(struct error){0});
}

static void on_command_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)result;
    go_on(data, job->is_aborted);
}

static int run_command(struct warming *warming, const char *const *argv) {
    struct kiln_job_options options = {sizeof options, argv, .timeout_ms = timeout_ms(warming),
                                       .on_done = on_command_done, .data = warming};
    kiln_job *job;
    if (kiln_job_start(warming->sandbox, &options, &job, NULL) < 0) return -1;
    job->is_own = true;
    job_start_clock(job);
    return 0;
}

/* Returns 1 if nothing is left to run. */
static int run_next(struct warming *warming) {
    if (*warming->lines)
        return run_command(warming, (const char *const[]){"/bin/sh", "-c", *warming->lines++, NULL});
    if (warming->cells) return run_cell(warming);
    return warming->plain_runs++ < PLAIN_RUNS ? run_command(warming, (const char *const[]){"true", NULL}) : 1;
}

static void go_on(struct warming *warming, bool has_failed) {
    int status = has_failed ? -1 : run_next(warming);
    if (status == 0) return;
    warming->on_done(warming->sandbox, status > 0);
    free(warming);
}

int warm_up(kiln_sandbox *sandbox, void (*on_done)(kiln_sandbox *sandbox, bool is_warm)) {
    struct warming *warming = malloc(sizeof *warming);
    if (!warming) return -1;
    *warming = (struct warming){sandbox, on_done, json_object_iter(sandbox->image.warm_cells),
                                sandbox->image.warm, 0};
    if (run_next(warming) == 0) return 0;
    free(warming);
    return -1;
}
