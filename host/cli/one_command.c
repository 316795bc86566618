/* A command as the work of a one-shot run. */
#include "host/cli/ending.h"
#include "host/cli/local_relay.h"
#include "host/cli/one_shot.h"
#include "host/cli/relay.h"
#include "host/cli/say.h"
#include "protocol/base/io.h"

struct command_task {
    const char *const *argv;
    bool is_running;
};

static bool forward_signal(struct run *run, void *data, int signal) {
    const struct command_task *task = data;
    return task->is_running && run->job && kiln_job_signal(run->job, signal, KILN_TO_GROUP, NULL) == 0;
}

static void on_command_start(kiln_job *job, void *data) {
    struct run *run = data;
    ((struct command_task *)run->work->task)->is_running = true;
    if (run->settings->job.timeout_ms)
        run->output_deadline_ms = monotonic_ms() + run->settings->job.timeout_ms;
    local_relay_start(job, run->settings->terminal);
}

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job;
    struct run *run = data;
    relay_output(from, (struct bytes){bytes, len});
    run_log_output(&run->log, from, (struct bytes){bytes, len});
}

static void on_soft_timeout(kiln_job *job, void *data) {
    (void)job;
    const struct settings *settings = ((struct run *)data)->settings;
    if (settings->quiet) return;
    say("warning: the command has passed its soft timeout of %g s%s",
        (double)settings->job.soft_timeout_ms / 1000,
        settings->job.soft_signal ? ", and was sent its soft signal" : "");
}

static void take_command_result(struct run *run) {
    struct kiln_result *result = &run->outcome.result;
    *result = run->last.result;
    if (result->reason == KILN_CANCELLED) {
        /* Only kiln itself cancels the command, and its reason for that gives the status. */
        result->exit_code = result->signal = 0;
        ending_note_disruption(&run->outcome);
    } else if (run->last.error.message[0]) {
        outcome_fail(&run->outcome, result->reason, result->exit_code, &run->last.error);
    }
    if (!run->settings->quiet) outcome_warn(&run->outcome);
}

static void run_command(struct run *run, void *data) {
    struct command_task *task = data;
    struct kiln_job_options options = run->settings->job;
    options.size = sizeof options;
    options.argv = task->argv;
    options.env = run->settings->env.items;
    options.leases = outfit_leases(&run->outfit);
    options.on_start = on_command_start;
    options.on_output = on_output;
    options.on_soft_timeout = on_soft_timeout;
    options.on_done = one_shot_on_job_done;
    options.data = run;
    local_relay_configure(&options, run->settings->terminal);

    kiln_error cause = {.code = ESRCH, .message = "the VM has ended"};
    if (run->sandbox && kiln_job_start(run->sandbox, &options, &run->job, &cause) == 0)
        run_log_command(&run->log, run->job, task->argv);
    one_shot_finish_job(run, &cause);
    task->is_running = false;
    take_command_result(run);
    run_log_command_end(&run->log, &run->outcome);
}

int one_shot_run(struct settings *settings, const char *const *argv) {
    return one_shot_perform(settings,
                            &(struct work){run_command, forward_signal, &(struct command_task){.argv = argv},
                                           .runs_cells = false});
}
