/* Takes one piece of work through its steps in a sandbox of its own.
 *
 * Any step can fail, lose the VM, or be cut short by a signal. Whichever it is, the VM is gone and the report
 * is written before this returns. Given --timeout, neither the guest nor a reader of the output can make any
 * step last for ever. */
#include "host/cli/one_shot.h"

#include "host/cli/attach.h"
#include "host/cli/await.h"
#include "host/cli/ending.h"
#include "host/cli/interrupt.h"
#include "host/cli/library.h"
#include "host/cli/relay.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <string.h>

/* The slowest pace at which a put still counts as moving. */
#define PUT_MS_PER_MIB 1000
#define PUT_MS_PER_ENTRY 50

#define TRACE_LAG_MS 50 /* a guest lets changes gather before it reports them */

static uint64_t grace_ms(const struct run *run) {
    return OR_DEFAULT(run->settings->sandbox.grace_ms, DEFAULT_GRACE_MS);
}

/* ---- The sandbox ---- */

/* The quick checks come first: nobody should wait for a build only to hear of a mistyped path. */
static int prepare(struct run *run, struct error *err) {
    const struct settings *settings = run->settings;
    if (copy_plan_make(&run->puts, COPY_PUT, &settings->puts, err) < 0) return -1;
    if (copy_plan_make(&run->gets, COPY_GET, &settings->gets, err) < 0) return -1;
    if (library_open(&run->broker, err) < 0) return -1;
    if (settings->attach) return 0;
    kiln_error cause;
    if (kiln_sandbox_prepare(run->broker, &settings->sandbox, settings->quiet ? -1 : STDERR_FILENO, &cause) <
        0)
        return library_error(err, &cause);
    return 0;
}

/* Again once it is ready, as "auto" may have fallen back on another. */
static void note_backend(struct run *run) {
    snprintf(run->outcome.backend, sizeof run->outcome.backend, "%s", kiln_sandbox_backend(run->sandbox));
}

static void on_sandbox_ready(kiln_sandbox *sandbox, void *data) {
    struct run *run = data;
    snprintf(run->outcome.origin, sizeof run->outcome.origin, "%s", kiln_sandbox_origin(sandbox));
    note_backend(run);
}

static void on_sandbox_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    struct run *run = data;
    run->sandbox = NULL;
    outfit_note_end(&run->outfit);
    if (end->reason == KILN_TIMEOUT && mount_choices_written(&run->settings->mounts))
        say("warning: what was not synced may be missing from the volumes: %s", end->error->message);
    bool is_lost = run->is_vm_lost || end->reason == KILN_VM_LOST || end->reason == KILN_FAILED;
    if (is_lost && end->console[0]) run->outcome.console = strdup(end->console);
}

static int start_sandbox(struct run *run, struct error *err) {
    struct kiln_sandbox_options options = run->settings->sandbox;
    options.on_ready = on_sandbox_ready;
    options.on_end = on_sandbox_end;
    options.data = run;
    kiln_error cause;
    if (run->settings->attach) {
        if (attach_open(run->broker, run->settings, &options, &run->sandbox, err) < 0) return -1;
    } else if (kiln_sandbox_create(run->broker, &options, &run->sandbox, &cause) < 0) {
        return library_error(err, &cause);
    }

    run_log_open(&run->log, run->settings, run->broker, run->sandbox);
    note_backend(run);
    if (strcmp(run->outcome.backend, "qemu-tcg") == 0 && !run->settings->quiet && isatty(STDERR_FILENO))
        say("this VM is emulated, and so slower; see `kiln doctor`");
    run->outfit = (struct outfit){&run->permit, &run->log.logbook, .runs_cells = run->work->runs_cells};
    return outfit_open(&run->outfit, run->broker, run->sandbox, err);
}

static bool is_outfitted_or_unwanted(const void *data) {
    const struct run *run = data;
    return !run->outfit.is_pending || interrupt_received();
}

static bool await_outfit(struct run *run) {
    const struct outfit *outfit = &run->outfit;
    if (outfit->is_pending) await(is_outfitted_or_unwanted, run, NO_DEADLINE);
    if (outfit->failure.code) outcome_fail(&run->outcome, KILN_FAILED, STATUS_FAILED, &outfit->failure);
    return !outfit->failure.code && !outfit->is_pending;
}

static void end_outfit(struct run *run) {
    struct outcome *outcome = &run->outcome;
    outcome->refused = refusals_since(&run->outfit.refusals, 0);
    grants_mask_text(outcome->error.message);
    if (outcome->console) grants_mask_text(outcome->console);
    outfit_close(&run->outfit);
    if (!outfits_are_revoked(NULL)) await(outfits_are_revoked, NULL, NO_DEADLINE);
}

static bool has_sandbox_ended(const void *data) {
    const struct run *run = data;
    return !run->sandbox;
}

static void end_sandbox(struct run *run) {
    if (run->sandbox) kiln_sandbox_close(run->sandbox);
    await(has_sandbox_ended, run, NO_DEADLINE);
    attach_conclude(run->settings);
    end_outfit(run);
    ending_note_disruption(&run->outcome);
    run_log_close(&run->log, &run->outcome);
    library_close(&run->broker);
    if (!run->outcome.console || run->outcome.result.exit_code == 0) return;
    say("the last lines of the VM's console:");
    say_quoted(run->outcome.console);
}

/* ---- Jobs, one at a time ---- */

void one_shot_on_job_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct run *run = data;
    run->job = NULL;
    run->is_vm_lost |= result->reason == KILN_VM_LOST;
    outcome_of_job(&run->last, result);
    relay_stop();
}

static bool is_job_done(const void *data) {
    const struct run *run = data;
    return !run->job;
}

static bool is_job_done_or_unwanted(const void *data) {
    return is_job_done(data) || interrupt_is_urgent();
}

static void finish_job(struct run *run) {
    await(is_job_done_or_unwanted, run, NO_DEADLINE);
    if (is_job_done(run)) return;
    kiln_job_cancel(run->job);
    await(is_job_done, run, NO_DEADLINE);
}

void one_shot_finish_job(struct run *run, const kiln_error *cause) {
    if (run->job)
        finish_job(run);
    else
        outcome_of_job(&run->last, &(struct kiln_result){KILN_FAILED, STATUS_FAILED, .error = cause});
}

/* ---- Copies ---- */

/* Returns whether the copy was made. `limit_ms` is 0 for none. */
static bool make_copy(struct run *run, const struct planned_copy *copy, uint64_t limit_ms) {
    const struct kiln_file_options options = {
        .size = sizeof options,
        .path = copy->guest_path,
        .other_path = copy->host_path,
        .user = run->settings->job.user,
        .timeout_ms = limit_ms,
        .on_done = one_shot_on_job_done,
        .data = run,
    };
    kiln_error cause = {.code = ESRCH, .message = "the VM has ended"};
    kiln_file_call *start = copy->direction == COPY_PUT ? kiln_file_put : kiln_file_get;
    if (run->sandbox) start(run->sandbox, &options, &run->job, &cause);
    one_shot_finish_job(run, &cause);

    run_log_copy(&run->log, copy, &run->last);
    enum kiln_reason reason = run->last.result.reason;
    struct error *err = &run->last.error;
    if (run->last.result.exit_code == 0) return true;
    if (reason == KILN_CANCELLED) return false;
    if (reason == KILN_TIMEOUT) error_format_remedy(err, "a longer --grace gives copies more time");
    copy_plan_blame(copy, err);
    bool is_out_of_time = reason == KILN_LIFETIME && copy->direction == COPY_PUT;
    outcome_fail(&run->outcome, reason, is_out_of_time ? STATUS_TIMEOUT : STATUS_FAILED, err);
    return false;
}

/* The timeout is the command's, but whoever sets one is counting on kiln to come back. */
static uint64_t copy_limit_ms(const struct run *run, const struct planned_copy *copy) {
    uint64_t timeout_ms = run->settings->job.timeout_ms;
    if (!timeout_ms) return 0;
    return timeout_ms + grace_ms(run) + copy->bytes / MIB * PUT_MS_PER_MIB + copy->entries * PUT_MS_PER_ENTRY;
}

static bool put_files(struct run *run) {
    for (size_t i = 0; i < run->puts.count; i++) {
        const struct planned_copy *copy = &run->puts.copies[i];
        if (!make_copy(run, copy, copy_limit_ms(run, copy)) || interrupt_received()) return false;
    }
    return true;
}

/* Partial results are worth having after a timeout too, but then all the gets share one grace. */
static void get_files(struct run *run) {
    bool is_overdue = run->outcome.result.reason == KILN_TIMEOUT;
    uint64_t deadline_ms = monotonic_ms() + grace_ms(run);
    for (size_t i = 0; i < run->gets.count && !interrupt_is_urgent(); i++) {
        const struct planned_copy *copy = &run->gets.copies[i];
        uint64_t now_ms = monotonic_ms(), left_ms = deadline_ms > now_ms ? deadline_ms - now_ms : 1;
        make_copy(run, copy, is_overdue ? left_ms : copy_limit_ms(run, copy));
    }
}

/* ---- The trace ---- */

static bool is_trace_on_or_unwanted(const void *data) {
    const struct run *run = data;
    return !run->log.is_trace_starting || interrupt_received();
}

static bool start_trace(struct run *run) {
    if (!run->settings->traces) return true;
    run_log_trace(&run->log, run->sandbox);
    uint64_t limit_ms = run->settings->job.timeout_ms;
    await(is_trace_on_or_unwanted, run, limit_ms ? monotonic_ms() + limit_ms + grace_ms(run) : NO_DEADLINE);
    return !interrupt_received();
}

/* The tracer runs ahead of all jobs, so by the end of one more it has told of what came before. */
static void finish_trace(struct run *run) {
    if (!run->settings->traces || await(has_sandbox_ended, run, monotonic_ms() + TRACE_LAG_MS)) return;
    const struct kiln_file_options options = {.size = sizeof options,
                                              .path = "/",
                                              .timeout_ms = grace_ms(run),
                                              .on_done = one_shot_on_job_done,
                                              .data = run};
    if (kiln_file_stat(run->sandbox, &options, &run->job, NULL) == 0) finish_job(run);
}

/* ---- The whole ---- */

static void run_free(struct run *run) {
    copy_plan_free(&run->puts);
    copy_plan_free(&run->gets);
    free(run->outcome.console);
    json_decref(run->outcome.refused);
    permit_free(&run->permit);
}

static bool forward_signal(int signal, void *data) {
    struct run *run = data;
    return run->work->forward(run, run->work->task, signal);
}

int one_shot_perform(struct settings *settings, const struct work *work) {
    AUTO(run_free)
    struct run run = {settings, work, .output_deadline_ms = settings->job.timeout_ms ? 0 : NO_DEADLINE};
    struct error err;
    if (settings_complete(settings, &err) < 0 || permit_make(&run.permit, settings, &err) < 0 ||
        attach_check(settings, &err) < 0 || report_open(&run.report, settings->report, &err) < 0 ||
        relay_open(&err) < 0)
        return say_failure(&err);

    ending_catch_early_signals(&run.report);
    bool is_prepared = prepare(&run, &err) == 0;
    interrupt_catch(forward_signal, &run, OR_DEFAULT(settings->sandbox.grace_ms, SIGNAL_GRACE_MS));

    if (!is_prepared || start_sandbox(&run, &err) < 0) {
        outcome_fail(&run.outcome, KILN_FAILED, STATUS_FAILED, &err);
    } else if (await_outfit(&run) && start_trace(&run) && put_files(&run)) {
        work->perform(&run, work->task);
        get_files(&run);
        finish_trace(&run);
    }
    end_sandbox(&run);
    bool is_past_lifetime = run.outcome.result.reason == KILN_LIFETIME;
    ending_finish(&run.outcome, &run.report, is_past_lifetime ? 0 : run.output_deadline_ms);
    return run.outcome.result.exit_code;
}
