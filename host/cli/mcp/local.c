#include "host/cli/mcp/local.h"

#include "host/cli/library.h"
#include "host/store/audit_cell.h"

static struct local_chore *local_of(struct chore *chore) {
    return CONTAINER_OF(chore, struct local_chore, chore);
}

/* ---- Cells ---- */

static void on_cell_output(kiln_cell *cell, enum kiln_output from, const char *text, size_t len, void *data) {
    const struct local_chore *local = local_of(data);
    cell_log_output(local->cell_log, from, (struct bytes){(const uint8_t *)text, len});
    local->cell.on_output(cell, from, text, len, data);
}

static void on_display(kiln_cell *cell, const struct kiln_display *display, void *data) {
    const struct local_chore *local = local_of(data);
    cell_log_display(local->cell_log, display);
    local->cell.on_display(cell, display, data);
}

static void on_cell_done(kiln_cell *cell, const struct kiln_cell_result *result, void *data) {
    const struct local_chore *local = local_of(data);
    cell_log_close(local->cell_log, result);
    local->cell.on_done(cell, result, data);
}

int local_run_cell(struct chore *chore, const struct kiln_cell_options *options, struct error *err) {
    struct local_chore *local = local_of(chore);
    const struct settings *settings = local->workshop->settings;
    struct kiln_cell_options own = local->cell = *options;
    own.lasting_env = local->workshop->outfit.cell_env.items;
    own.on_output = on_cell_output;
    own.on_display = on_display;
    own.on_done = on_cell_done;
    precheck_apply(&settings->precheck, &own);
    kiln_error cause;
    if (kiln_cell_run(chore->sandbox, &own, &chore->cell, &cause) < 0) return library_error(err, &cause);
    local->cell_log = run_log_cell(&local->workshop->log, chore->cell, &own);
    return 0;
}

/* ---- Commands ---- */

static void on_command_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len,
                              void *data) {
    struct local_chore *local = local_of(data);
    run_log_output(&local->command_log, from, (struct bytes){bytes, len});
    local->command.on_output(job, from, bytes, len, data);
}

static void on_command_done(kiln_job *job, const struct kiln_result *result, void *data) {
    struct local_chore *local = local_of(data);
    struct outcome outcome;
    outcome_of_job(&outcome, result);
    run_log_command_end(&local->command_log, &outcome);
    local->command.on_done(job, result, data);
}

int local_run_command(struct chore *chore, const struct kiln_job_options *options, struct error *err) {
    struct local_chore *local = local_of(chore);
    struct kiln_job_options own = local->command = *options;
    own.env = local->workshop->settings->env.items;
    own.leases = outfit_leases(&local->workshop->outfit);
    own.on_output = on_command_output;
    own.on_done = on_command_done;
    kiln_error cause;
    if (kiln_job_start(chore->sandbox, &own, &chore->job, &cause) < 0) return library_error(err, &cause);
    local->command_log = local->workshop->log;
    run_log_command(&local->command_log, chore->job, own.argv);
    return 0;
}

/* ---- Files, and a lost VM ---- */

void local_log_file(struct chore *chore, const char *path, json_t *detail) {
    struct run_log *log = &local_of(chore)->workshop->log;
    logbook_record(&log->logbook,
                   (struct audit_event){"file", .sandbox = log->sandbox, .text = path, .detail = detail});
}

/* Jobs hear of the end before their sandbox does, and no call may be started in between. */
bool local_explains(struct chore *chore, const struct kiln_result *result) {
    if (result->reason != KILN_VM_LOST && result->reason != KILN_LIFETIME) return false;
    local_of(chore)->workshop->is_ready = false;
    answer_fail(&chore->answer, LOST_WORDS ". The next call starts a new one",
                result->error ? result->error->message : "its VM has stopped");
    return true;
}
