/* `kiln code`: runs files as a notebook's cells, in a sandbox of their own. */
#include "host/cli/await.h"
#include "host/cli/cell_files.h"
#include "host/cli/command.h"
#include "host/cli/ending.h"
#include "host/cli/figures.h"
#include "host/cli/interrupt.h"
#include "host/cli/library.h"
#include "host/cli/one_shot.h"
#include "host/cli/relay.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/disk/members.h"
#include "host/store/audit_cell.h"
#include "host/store/cell_lines.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <signal.h>
#include <string.h>

struct notebook {
    const json_t *cells;
    struct figures figures;
    struct run *run;
    kiln_cell *cell; /* the one under way */
    struct cell_log *log;
    struct buffer lines;
};

static void print(enum kiln_output to, const char *text) {
    size_t len = strlen(text);
    if (len) relay_output(to, (struct bytes){(const uint8_t *)text, len});
    if (len && text[len - 1] != '\n') relay_output(to, (struct bytes){(const uint8_t *)"\n", 1});
}

/* Prints the notebook's lines, unless `status` says that they could not be made. */
static void print_lines(struct notebook *notebook, int status) {
    if (status < 0)
        relay_fail(&NO_MEMORY);
    else
        relay_output(KILN_STDOUT, buffer_bytes(&notebook->lines));
    buffer_free(&notebook->lines);
}

static void keep_pace(kiln_cell *cell) {
    if (relay_is_full()) kiln_cell_pause(cell);
}

/* ---- A cell's callbacks ---- */

static void on_output(kiln_cell *cell, enum kiln_output from, const char *text, size_t len, void *data) {
    struct notebook *notebook = data;
    struct bytes output = {(const uint8_t *)text, len};
    cell_log_output(notebook->log, from, output);
    if (notebook->run->settings->json)
        print_lines(notebook, cell_lines_add_output(&notebook->lines, from, text, len));
    else
        relay_output(from, output);
    keep_pace(cell);
}

static void on_display(kiln_cell *cell, const struct kiln_display *display, void *data) {
    struct notebook *notebook = data;
    const struct settings *settings = notebook->run->settings;
    struct error err;
    cell_log_display(notebook->log, display);
    int saved = settings->json && !settings->figures ? 0 : figures_save(&notebook->figures, display, &err);
    if (saved < 0) relay_fail(&err);
    if (saved > 0 && !settings->quiet) say("saved %s", notebook->figures.last_path);
    if (settings->json)
        print_lines(notebook, cell_lines_add_display(&notebook->lines, display));
    else if (saved == 0 && display->formats[0].name)
        print(KILN_STDOUT, display->formats[0].value);
    keep_pace(cell);
}

static void on_notice(kiln_cell *cell, const char *notice, void *data) {
    (void)cell;
    if (!((struct notebook *)data)->run->settings->quiet) say("warning: %s", notice);
}

static int status_of(const struct kiln_cell_result *result) {
    switch (result->reason) {
    case KILN_TIMEOUT:
    case KILN_LIFETIME: return STATUS_TIMEOUT;
    case KILN_VM_LOST:
    case KILN_FAILED: return STATUS_FAILED;
    case KILN_OUT_OF_MEMORY:
    case KILN_OUTPUT_LIMIT: return STATUS_SIGNALED + SIGKILL;
    default: return 1;
    }
}

/* As at the end of a script, sys.exit gives the status. */
static bool has_exited(const struct kiln_cell_result *result, int *status) {
    uint64_t number = 0;
    if (result->error || (strcmp(result->name, "SystemExit") != 0 && strcmp(result->name, "ExitStatus") != 0))
        return false;
    bool is_zero =
        !result->value[0] || strcmp(result->value, "None") == 0 || strcmp(result->value, "False") == 0;
    if (!is_zero && quantity_count(result->value, &number, &(struct error){0}) < 0) return false;
    *status = (int)(number & 0xff);
    return true;
}

static void take_failure(struct run *run, const struct kiln_cell_result *result) {
    struct outcome *outcome = &run->outcome;
    struct error err;
    run->is_vm_lost |= result->reason == KILN_VM_LOST;
    if (has_exited(result, &outcome->result.exit_code)) return;
    if (!run->settings->json) print(KILN_STDERR, result->traceback);
    if (result->reason == KILN_CANCELLED) {
        ending_note_disruption(outcome);
    } else if (result->error) {
        library_error(&err, result->error);
        outcome_fail(outcome, result->reason, status_of(result), &err);
    } else {
        error_format(&outcome->error, EINVAL, "%s: %s", result->name, result->value);
        outcome->result.exit_code = 1;
    }
}

static void on_done(kiln_cell *cell, const struct kiln_cell_result *result, void *data) {
    (void)cell;
    struct notebook *notebook = data;
    struct run *run = notebook->run;
    notebook->cell = NULL;
    cell_log_close(TAKE(notebook->log), result);
    if (run->settings->json) print_lines(notebook, cell_lines_add_result(&notebook->lines, result));
    run->outcome.result.wall_ms += result->wall_ms;
    run->outcome.result.soft_timeout |= result->soft_timeout;
    if (!result->name) return;
    notebook->cells = NULL;
    take_failure(run, result);
}

/* ---- One after another ---- */

static bool is_cell_done(const void *data) {
    const struct notebook *notebook = data;
    if (!notebook->cell) return true;
    if (!relay_is_full()) kiln_cell_resume(notebook->cell);
    if ((interrupt_is_urgent() || relay_has_failed()) && notebook->run->sandbox)
        kiln_sandbox_close(notebook->run->sandbox);
    return false;
}

static void run_cell(struct notebook *notebook, const json_t *cell) {
    struct run *run = notebook->run;
    const struct settings *settings = run->settings;
    struct kiln_cell_options options = {
        .size = sizeof options,
        .code = text_or_null(cell, "code"),
        .language = text_or_null(cell, "language"),
        .lasting_env = run->outfit.cell_env.items,
        .soft_timeout_ms = settings->job.soft_timeout_ms,
        .timeout_ms = settings->job.timeout_ms,
        .grace_ms = settings->sandbox.grace_ms,
        .max_output_bytes = settings->job.max_output_bytes,
        .on_output = on_output,
        .on_display = on_display,
        .on_notice = on_notice,
        .on_done = on_done,
        .data = notebook,
    };
    precheck_apply(&settings->precheck, &options);
    kiln_error cause = {.code = ESRCH, .message = "the VM has ended"};
    if (!run->sandbox || kiln_cell_run(run->sandbox, &options, &notebook->cell, &cause) < 0) {
        on_done(NULL, &(struct kiln_cell_result){KILN_FAILED, "Error", cause.message, "", .error = &cause},
                notebook);
        return;
    }
    notebook->log = run_log_cell(&run->log, notebook->cell, &options);
    await(is_cell_done, notebook, NO_DEADLINE);
    if (options.timeout_ms) run->output_deadline_ms = monotonic_ms() + options.timeout_ms;
}

static void run_cells(struct run *run, void *task) {
    struct notebook *notebook = task;
    notebook->run = run;
    for (size_t i = 0; i < json_array_size(notebook->cells) && !interrupt_received(); i++)
        run_cell(notebook, json_array_get(notebook->cells, i));
}

static bool interrupt_cell(struct run *run, void *task, int signal) {
    (void)run, (void)signal;
    const struct notebook *notebook = task;
    if (notebook->cell) kiln_cell_cancel(notebook->cell);
    return notebook->cell;
}

static int run_code(struct settings *settings, char **paths) {
    struct kiln_sandbox_options *sandbox = &settings->sandbox;
    const char *language = settings->language ? kiln_language_name(settings->language) : NULL;
    json_auto_t *cells = json_array();
    struct error err;
    if (settings->language && !language) {
        error_format(&err, EINVAL, "--lang: there are no cells in '%.40s'", settings->language);
        error_format_remedy(&err, "use python, javascript, typescript or bash");
        return say_failure(&err);
    }
    if (precheck_settle(&settings->precheck, &err) < 0) return say_failure(&err);
    for (; *paths; paths++)
        if (cell_file_read(cells, *paths, language, &err) < 0) return say_failure(&err);

    if (!sandbox->snapshot && !sandbox->rootfs && !settings->attach)
        sandbox->image = OR_DEFAULT(sandbox->image, "code-interpreter");
    struct notebook notebook = {cells, .figures = {.folder = OR_DEFAULT(settings->figures, "figures")}};
    return one_shot_perform(settings,
                            &(struct work){run_cells, interrupt_cell, &notebook, .runs_cells = true});
}

static const struct option_spec cell_specs[] = {
    {"lang", "NAME", "python, javascript, typescript or bash (default: by the file's name)", TEXT(language)},
    {"figures", "FOLDER", "where pictures are saved (default: figures)", TEXT(figures)},
    {"env", "NAME[=VALUE]", "set a variable, or pass on the host's; repeatable",
     INTO(env, settings_store_variable)},
    {"timeout", "TIME", "interrupt a cell after this long, and exit 124",
     NUMBER(job.timeout_ms, quantity_ms, 0)},
    {"soft-timeout", "TIME", "warn after this long", NUMBER(job.soft_timeout_ms, quantity_ms, 0)},
    {"max-output", "SIZE", "interrupt a cell that prints and shows this much",
     NUMBER(job.max_output_bytes, quantity_bytes, 1)},
    {0},
};
static const struct option_group cell_options = {"The cells", cell_specs};

const struct command command_code = {
    .path = "kiln code",
    .synonyms = SYNONYMS("notebook", "python"),
    .operands = "FILE...",
    .summary = "Run files as notebook cells in a new microVM, and save their charts",
    .details = "Each FILE is a cell, or if it ends in .ipynb, a notebook of them; - is stdin. They\n"
               "share their variables, and the first that fails ends the run, with the status 1.\n"
               "The value of a cell's last expression is printed, and its pictures are saved.\n"
               "\n"
               "Example:\n"
               "  kiln code --put sales.csv analyse.py\n",
    .options = OPTIONS(&cell_options, &settings_precheck, &settings_sandbox, &settings_mounts,
                       &settings_machine, &settings_copies, NETWORK_OPTIONS, &settings_own, &settings_audit,
                       &settings_help, &settings_json, &settings_reporting, &settings_quiet),
    .least_operands = 1,
    .most_operands = ANY_OPERANDS,
    .run = run_code,
};
