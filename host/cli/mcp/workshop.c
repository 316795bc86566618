#include "host/cli/mcp/workshop.h"

#include "host/cli/await.h"
#include "host/cli/library.h"
#include "host/cli/mcp/preparer.h"
#include "host/cli/say.h"
#include "host/cli/status.h"

int workshop_open(struct workshop *workshop, struct error *err) {
    if (copy_plan_make(&workshop->puts, COPY_PUT, &workshop->settings->puts, err) < 0) return -1;
    return library_open(&workshop->broker, err);
}

void workshop_close(struct workshop *workshop) {
    copy_plan_free(&workshop->puts);
    library_close(&workshop->broker);
    permit_free(&workshop->permit);
}

/* ---- Waiting ---- */

struct wait {
    const struct workshop *workshop;
    bool (*condition)(const struct workshop *workshop);
};

static bool is_met_or_moot(const void *data) {
    const struct wait *wait = data;
    return wait->workshop->events->is_over() || wait->condition(wait->workshop);
}

/* Returns false if all is over. */
static bool wait_until(const struct workshop *workshop, bool (*condition)(const struct workshop *workshop)) {
    await(is_met_or_moot, &(struct wait){workshop, condition}, NO_DEADLINE);
    return !workshop->events->is_over();
}

static bool is_built(const struct workshop *workshop) {
    (void)workshop;
    return !preparer_is_busy();
}

static bool has_started_or_ended(const struct workshop *workshop) {
    return !workshop->sandbox ||
           (workshop->outcome.origin[0] && !workshop->log.is_trace_starting && !workshop->outfit.is_pending);
}

static bool is_put_done(const struct workshop *workshop) {
    return !workshop->put;
}

static bool is_lost(const struct workshop *workshop) {
    return !workshop->is_ready;
}

static bool is_wanted(const struct workshop *workshop) {
    return workshop->events->is_wanted();
}

static bool has_ended(const void *data) {
    return !((const struct workshop *)data)->sandbox;
}

/* ---- One sandbox. Each step returns 0 too if all is over. ---- */

static void on_ready(kiln_sandbox *sandbox, void *data) {
    struct outcome *outcome = &((struct workshop *)data)->outcome;
    snprintf(outcome->origin, sizeof outcome->origin, "%s", kiln_sandbox_origin(sandbox));
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    struct workshop *workshop = data;
    workshop->sandbox = NULL;
    workshop->is_ready = false;
    outfit_note_end(&workshop->outfit);
    if (!end->error) return;
    workshop->outcome.result = (struct kiln_result){end->reason, .exit_code = STATUS_FAILED};
    library_error(&workshop->outcome.error, end->error);
    if (end->reason == KILN_LIFETIME || !end->console[0]) return;
    say("the last lines of the VM's console:");
    say_quoted(end->console);
}

static int check_running(const struct workshop *workshop, struct error *err) {
    const struct error *failure = &workshop->outfit.failure;
    if (workshop->sandbox) return failure->code ? ERROR_RESULT(*err = *failure) : 0;
    return workshop->outcome.error.message[0] ? ERROR_RESULT(*err = workshop->outcome.error)
                                              : error_set(err, ESRCH, "the VM has powered off");
}

static int start(struct workshop *workshop, struct error *err) {
    const struct settings *settings = workshop->settings;
    struct kiln_sandbox_options options = settings->sandbox;
    if (preparer_start(&options, settings->quiet ? -1 : STDERR_FILENO, err) < 0) return -1;
    if (!wait_until(workshop, is_built)) return 0;
    if (preparer_conclude(err) < 0) return -1;

    options.on_ready = on_ready;
    options.on_end = on_end;
    options.data = workshop;
    kiln_error cause;
    if (kiln_sandbox_create(workshop->broker, &options, &workshop->sandbox, &cause) < 0)
        return library_error(err, &cause);
    run_log_open(&workshop->log, settings, workshop->broker, workshop->sandbox);
    workshop->outfit = (struct outfit){&workshop->permit, &workshop->log.logbook, .runs_cells = true};
    if (outfit_open(&workshop->outfit, workshop->broker, workshop->sandbox, err) < 0) return -1;
    if (settings->traces) run_log_trace(&workshop->log, workshop->sandbox);
    return wait_until(workshop, has_started_or_ended) ? check_running(workshop, err) : 0;
}

static void on_put(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct workshop *workshop = data;
    workshop->put = NULL;
    outcome_of_job(&workshop->put_outcome, result);
}

static int put(struct workshop *workshop, const struct planned_copy *copy, struct error *err) {
    const struct kiln_file_options options = {.size = sizeof options,
                                              .path = copy->guest_path,
                                              .other_path = copy->host_path,
                                              .on_done = on_put,
                                              .data = workshop};
    kiln_error cause;
    if (kiln_file_put(workshop->sandbox, &options, &workshop->put, &cause) < 0)
        return library_error(err, &cause);
    if (!wait_until(workshop, is_put_done)) return 0;
    run_log_copy(&workshop->log, copy, &workshop->put_outcome);
    *err = workshop->put_outcome.error;
    return workshop->put_outcome.result.exit_code ? -1 : check_running(workshop, err);
}

static int serve(struct workshop *workshop, struct error *err) {
    if (start(workshop, err) < 0) return -1;
    for (size_t i = 0; i < workshop->puts.count && !workshop->events->is_over(); i++)
        if (put(workshop, &workshop->puts.copies[i], err) < 0)
            return copy_plan_blame(&workshop->puts.copies[i], err);
    if (workshop->events->is_over()) return 0;
    workshop->is_ready = true;
    workshop->events->on_ready();
    workshop->has_lost_one = wait_until(workshop, is_lost);
    return 0;
}

static void end(struct workshop *workshop) {
    workshop->is_ready = false;
    if (workshop->sandbox) kiln_sandbox_close(workshop->sandbox);
    await(has_ended, workshop, NO_DEADLINE);
    outfit_close(&workshop->outfit);
    await(outfits_are_revoked, NULL, NO_DEADLINE);
    run_log_close(&workshop->log, &workshop->outcome);
}

void workshop_run(struct workshop *workshop) {
    do {
        struct error err;
        workshop->log = (struct run_log){0};
        workshop->outcome = (struct outcome){0};
        bool has_failed = serve(workshop, &err) < 0;
        end(workshop);
        if (has_failed || workshop->outcome.error.message[0])
            say_error(has_failed ? &err : &workshop->outcome.error);
        if (has_failed && wait_until(workshop, is_wanted)) workshop->events->on_failure(&err);
    } while (wait_until(workshop, is_wanted));
}
