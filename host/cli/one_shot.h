/* One piece of work in a sandbox of its own, from the start of the VM to the report. */
#pragma once

#include "host/cli/copy_plan.h"
#include "host/cli/outfit.h"
#include "host/cli/report.h"
#include "host/cli/run_log.h"
#include "host/cli/settings.h"

struct run {
    const struct settings *settings;
    const struct work *work;
    struct copy_plan puts, gets;
    struct report report;
    struct outcome outcome;
    struct run_log log;
    struct permit permit;
    struct outfit outfit;

    kiln_broker *broker;
    kiln_sandbox *sandbox; /* until it has ended */
    kiln_job *job;         /* the copy or the command under way */
    struct outcome last;   /* of the job that ended last */
    bool is_vm_lost;
    uint64_t output_deadline_ms;
};

/* What is done between the puts and the gets. */
struct work {
    void (*perform)(struct run *run, void *task); /* and settle the outcome */
    /* Offers it the first signal to kiln. Returns whether it has passed that on. */
    bool (*forward)(struct run *run, void *task, int signal);
    void *task;
    bool runs_cells;
};

/* These return the exit status. */
int one_shot_perform(struct settings *settings, const struct work *work);
int one_shot_run(struct settings *settings, const char *const *argv);

/* For work that is a job, with the run as its data. */
void one_shot_on_job_done(kiln_job *job, const struct kiln_result *result, void *data);
/* Waits for it, or if it could not be started, takes `cause` for its result. */
void one_shot_finish_job(struct run *run, const kiln_error *cause);
