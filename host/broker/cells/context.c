/* A context's life: it gets a runner, greets that, gives it one cell after another, and replaces it. */
#include "host/broker/cells/context.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <signal.h>

#define STATUS_NOT_FOUND 127

void context_wake(struct context *context) {
    context->is_due = true;
    sandbox_wake(context->sandbox);
}

static kiln_cell *next_cell(struct context *context) {
    return list_is_empty(&context->waiting) ? NULL : CONTAINER_OF(context->waiting.next, kiln_cell, waiting);
}

static void fail_next_cell(struct context *context, const struct error *err) {
    kiln_cell *cell = next_cell(context);
    context->wants_runner = false;
    if (cell) cell_stop(cell, KILN_FAILED, "InterpreterError", err);
}

/* ---- The greeting ---- */

/* An inherited runner may be in a cell that nobody waits for any more. Its children are spared at first,
 * since if it is only slow to answer they are no cell's. */
static void await_greeting(struct context *context) {
    struct runner *runner = context->runner;
    uint64_t waited_ms = runner_waited_ms(runner), patience_ms = context->sandbox->options.silence_ms;
    struct error err;
    if (waited_ms < patience_ms || saving_owed_ms(context->sandbox, patience_ms)) {
        if (runner->is_inherited)
            job_queue_signal(runner->job, SIGINT,
                             waited_ms < DEFAULT_CELL_GRACE_MS ? TARGET_PROCESS : TARGET_GROUP, &err);
        alarm_set(context->alarm, INTERRUPT_AGAIN_MS);
    } else if (runner->is_inherited) {
        context_replace_runner(context, "it did not stop what it was running");
    } else {
        error_format(&err, ETIMEDOUT, "the %s interpreter did not start within %g s", context->language->name,
                     (double)patience_ms / 1000);
        runner_kill(runner);
        fail_next_cell(context, &err);
    }
}

/* The NUL ends whatever an earlier broker had written of a request. */
static void greet(struct context *context) {
    AUTO(buffer_free) struct buffer request = {0};
    if (buffer_append(&request, "", 1) < 0 || fields_add(&request, "hello", context->sandbox->id) < 0)
        job_abort(context->runner->job, KILN_FAILED, &NO_MEMORY);
    runner_ask(context->runner, &request);
    await_greeting(context);
}

static void take_greeting(struct context *context, struct bytes answer) {
    const char *workdir = fields_get(answer, "workdir");
    bool is_fresh = strcmp(OR_DEFAULT(fields_get(answer, "count"), "0"), "0") == 0;
    context->runner->is_greeted = true;
    context->runner->has_served = !is_fresh;
    if (!is_fresh) free(TAKE(context->loss));
    if (!workdir || strlen(workdir) >= PATH_MAX) return;
    free(context->workdir);
    context->workdir = strdup(workdir);
}

void context_on_answer(struct context *context, struct bytes answer) {
    alarm_stop(context->alarm);
    context_wake(context);
    runner_pause(context->runner, false);
    if (context->cell)
        cell_finish(context->cell, answer);
    else
        take_greeting(context, answer);
}

void context_on_alarm(void *data) {
    struct context *context = data;
    if (!context->runner || !context->runner->request_id[0]) return;
    if (context->cell)
        cell_on_alarm(context->cell);
    else
        await_greeting(context);
}

/* ---- Losing the runner ---- */

void context_clear(struct context *context) {
    static const struct error cleared = {ECANCELED, "the cell's context was restarted or removed", ""};
    if (context->cell) cell_stop(context->cell, KILN_CANCELLED, "CancelledError", &cleared);
    LIST_EACH (kiln_cell, cell, &context->waiting, waiting)
        cell_stop(cell, KILN_CANCELLED, "CancelledError", &cleared);
    if (context->runner) runner_kill(context->runner);
    free(TAKE(context->loss));
    context->wants_runner = false;
    context_wake(context);
}

/* A new runner is started at once, as only with one would a copy of the sandbox have this context. But not in
 * place of one that was never used, which could go on for ever. */
void context_replace_runner(struct context *context, const char *why) {
    const struct runner *runner = context->runner;
    if (runner->has_served || !runner->is_greeted) {
        char escaped[512];
        text_escape(escaped, sizeof escaped, why, strlen(why), TEXT_ONE_LINE);
        free(context->loss);
        context->loss = strdup(escaped);
        context->wants_runner = true;
    }
    runner_kill(context->runner);
    context_wake(context);
    if (context->cell) cell_finish_without_runner(context->cell, why);
}

static void explain_failed_start(const struct context *context, const struct kiln_result *result,
                                 struct error *err) {
    const struct language *language = context->language;
    if (result->exit_code == STATUS_NOT_FOUND) {
        error_format(err, ENOPKG, "the image has no %s, which %s cells need", language->program,
                     language->name);
        error_format_remedy(err, "use the image code-interpreter");
        return;
    }
    if (result->error) {
        error_format(err, result->error->code, "%s", result->error->message);
        error_format_remedy(err, "%s", result->error->remedy);
    } else {
        const char *words = context->runner->last_words;
        int len = (int)strlen(words);
        error_format(err, ENOEXEC, "it ended with the status %d%s%.*s", result->exit_code, len ? ": " : "",
                     len - (len && words[len - 1] == '\n'), words);
    }
    error_format_context(err, "start the %s interpreter", language->name);
}

static void word_exit(char *why, size_t size, const struct kiln_result *result) {
    if (result->reason == KILN_OUT_OF_MEMORY)
        snprintf(why, size, "it ran out of memory");
    else if (result->error)
        snprintf(why, size, "%s", result->error->message);
    else if (result->signal)
        snprintf(why, size, "it was ended by signal %d (%s)", result->signal, strsignal(result->signal));
    else
        snprintf(why, size, "it exited with the status %d", result->exit_code);
}

void context_on_exit(struct context *context, const struct kiln_result *result) {
    struct runner *runner = context->runner;
    struct error err = {ECONNABORTED, "", ""};
    if (context->sandbox->is_ending) {
        runner_kill(runner);
    } else if (!runner->is_greeted && !runner->is_inherited) {
        explain_failed_start(context, result, &err);
        runner_kill(runner);
        fail_next_cell(context, &err);
    } else {
        char why[sizeof err.message];
        word_exit(why, sizeof why, result);
        if (result->reason == KILN_OUT_OF_MEMORY)
            err = (struct error){ENOMEM, "", "work on less data at a time, or give the sandbox more memory"};
        if (context->cell) cell_stop(context->cell, result->reason, "InterpreterDied", &err);
        context_replace_runner(context, why);
    }
}

/* ---- Taking turns ---- */

static void stop_with_sandbox(kiln_cell *cell) {
    static const struct error closed = {ECANCELED, "the sandbox was ended", ""};
    const kiln_sandbox *sandbox = cell->context->sandbox;
    enum kiln_reason reason = !sandbox->error.code               ? KILN_CANCELLED
                              : sandbox->reason == KILN_LIFETIME ? KILN_LIFETIME
                                                                 : KILN_VM_LOST;
    cell_stop(cell, reason, "SandboxEnded", sandbox->error.code ? &sandbox->error : &closed);
}

/* A callback may stop any other cell, but only this frees them. */
static void finish_stopped_cells(struct context *context) {
    bool is_ending = context->sandbox->is_ending;
    if (context->cell && !context->runner) {
        if (is_ending) stop_with_sandbox(context->cell);
        context->cell->result.lost_state = true;
        cell_finish(context->cell, (struct bytes){0});
    }
    LIST_EACH (kiln_cell, cell, &context->waiting, waiting) {
        if (is_ending) stop_with_sandbox(cell);
        if (cell->error.code) cell_finish(cell, (struct bytes){0});
    }
}

/* The first runner of a language in a VM that is to become a template has an id that is kept for it. */
static uint64_t id_for_runner(const struct context *context) {
    return context->sandbox->is_ready ? 0 : 1 + 2 * (uint64_t)(context->language - languages);
}

static void go_on(struct context *context) {
    kiln_cell *cell = next_cell(context);
    struct error err;
    if (context->cell || !(cell || context->wants_runner) || (cell && cell->error.code)) return;
    if (!context->sandbox->is_ready && !(cell && cell->is_own)) return;
    context->wants_runner = false;
    if (!context->runner && runner_start(context, id_for_runner(context), &err) < 0)
        fail_next_cell(context, &err);
    else if (!context->runner->is_greeted && !context->runner->request_id[0])
        greet(context);
    else if (context->runner->is_greeted && cell)
        cell_begin(cell);
}

bool context_serve(struct context *context) {
    const kiln_sandbox *sandbox = context->sandbox;
    if (!context->is_due && !sandbox->is_ending) return true;
    context->is_due = false;
    finish_stopped_cells(context);
    if (context->is_removed) return context->cell || !list_is_empty(&context->waiting);
    if (!sandbox->is_ending && !sandbox->is_leaving) go_on(context);
    return true;
}
