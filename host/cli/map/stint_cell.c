/* Runs cells in a server's sandbox, by the routes of E2B's code interpreter. Those take no limits, so the
 * limits are kept here: to hang up interrupts the cell. */
#include "host/cli/map/rental.h"
#include "host/disk/members.h"
#include "protocol/base/io.h"
#include <inttypes.h>

#define INTERPRETER_PORT "49999"

/* ---- A context ---- */

struct context_stint {
    struct stint stint;
    struct kiln_context_options options;
    json_t *reply;
};

static void on_context_answer(struct dealing *dealing) {
    struct context_stint *context = CONTAINER_OF(dealing, struct context_stint, stint.dealing);
    if ((context->reply = dealing_reply(dealing)))
        stint_finish(&context->stint, (struct kiln_result){0}, NULL);
    else
        stint_blame(&context->stint);
}

static void on_context_done(struct stint *stint, const struct kiln_result *result) {
    struct context_stint *context = CONTAINER_OF(stint, struct context_stint, stint);
    json_auto_t *reply = context->reply;
    const struct kiln_context made = {.id = text_at(reply, "id")};
    kiln_error error = result->error ? *result->error : (kiln_error){0};
    if (result->reason == KILN_VM_LOST) error.code = ESHUTDOWN;
    context->options.on_done(NULL, result->error ? NULL : &made, result->error ? &error : NULL,
                             context->options.data);
}

int stint_context(struct berth *berth, const struct kiln_context_options *options, kiln_error *cause) {
    static const struct stint_kind kind = {
        sizeof(struct context_stint), {.on_end = on_context_answer}, .on_done = on_context_done};
    struct context_stint *context = stint_open(berth, &kind, cause);
    if (!context) return -1;
    struct dealing *dealing = &context->stint.dealing;
    context->options = *options;
    dealing->request = (struct request){"POST", "/contexts", .body = &dealing->body};
    body_text(&dealing->body, "cwd", options->workdir);
    stint_address(&context->stint, INTERPRETER_PORT);
    stint_start(&context->stint);
    return 0;
}

/* ---- A cell ---- */

struct cell_stint {
    struct stint stint;
    struct kiln_cell_options options; /* only the limits and the callbacks may be used */
    size_t seen_bytes;
    uint64_t output_bytes;
    json_t *exception;
    bool has_passed_soft_timeout;
};

static struct cell_stint *cell_of(struct dealing *dealing) {
    return CONTAINER_OF(dealing, struct cell_stint, stint.dealing);
}

static bool is_soft_timeout_next(const struct cell_stint *cell) {
    const struct kiln_cell_options *options = &cell->options;
    return options->soft_timeout_ms && !cell->has_passed_soft_timeout &&
           (!options->timeout_ms || options->soft_timeout_ms < options->timeout_ms);
}

static void on_deadline(struct stint *stint) {
    struct cell_stint *cell = cell_of(&stint->dealing);
    const struct kiln_cell_options *options = &cell->options;
    struct error err;
    if (is_soft_timeout_next(cell)) {
        cell->has_passed_soft_timeout = true;
        options->on_notice(NULL, "the function has passed its soft timeout", options->data);
        if (options->timeout_ms) stint_set_deadline(stint, options->timeout_ms - options->soft_timeout_ms);
        return;
    }
    error_format(&err, ETIMEDOUT, "the cell was interrupted at its timeout of %g s",
                 (double)options->timeout_ms / 1000);
    error_format_remedy(&err, "give it a longer timeout, or do the work in smaller steps");
    stint_fail(stint, KILN_TIMEOUT, &err);
}

/* Returns how many of the bytes are within the limit. */
static size_t count_output(struct cell_stint *cell, size_t len) {
    uint64_t most = OR_DEFAULT(cell->options.max_output_bytes, UINT64_MAX);
    size_t allowed = MIN(len, most - cell->output_bytes);
    cell->output_bytes += allowed;
    if (allowed == len) return len;
    struct error err;
    error_format(&err, EFBIG, "the cell was interrupted at its output limit of %" PRIu64 " bytes", most);
    error_format_remedy(&err, "have it print less");
    stint_fail(&cell->stint, KILN_OUTPUT_LIMIT, &err);
    return allowed;
}

static bool take_line(struct dealing *dealing, const json_t *line) {
    struct cell_stint *cell = cell_of(dealing);
    const struct kiln_cell_options *options = &cell->options;
    const char *text = text_at(line, "text");
    size_t len = json_string_length(json_object_get(line, "text"));
    if (cell->stint.is_over) return false;
    if (says(line, "type", "stdout") || says(line, "type", "stderr")) {
        options->on_output(NULL, says(line, "type", "stderr") ? KILN_STDERR : KILN_STDOUT, text,
                           count_output(cell, len), options->data);
    } else if (says(line, "type", "result") && len > 0 && count_output(cell, len) == len) {
        const struct kiln_display display = {flag_at(line, "is_main_result"),
                                             (const struct kiln_format[]){{"text", text}, {0}}};
        if (options->on_display) options->on_display(NULL, &display, options->data);
    } else if (says(line, "type", "error") && !cell->exception) {
        cell->exception = json_deep_copy(line);
    } else if (says(line, "type", "end_of_execution")) {
        stint_finish(&cell->stint, (struct kiln_result){.wall_ms = monotonic_ms() - cell->stint.began_ms},
                     NULL);
    }
    return true;
}

static void on_progress(struct dealing *dealing) {
    dealing_take_lines(dealing, &cell_of(dealing)->seen_bytes, take_line);
}

static void on_try(struct dealing *dealing) {
    struct cell_stint *cell = cell_of(dealing);
    cell->stint.began_ms = monotonic_ms();
    stint_set_deadline(&cell->stint,
                       is_soft_timeout_next(cell) ? cell->options.soft_timeout_ms : cell->options.timeout_ms);
}

static void on_stream_end(struct dealing *dealing) {
    stint_blame(&cell_of(dealing)->stint);
}

static const char *name_of(enum kiln_reason reason) {
    switch (reason) {
    case KILN_TIMEOUT: return "TimeoutError";
    case KILN_OUTPUT_LIMIT: return "OutputLimitError";
    case KILN_FAILED: return "InterpreterError";
    default: return "SandboxEnded";
    }
}

/* The route tells the end of an interpreter only by the name and the words of an exception. */
static void take_exception(struct kiln_cell_result *ending, const json_t *exception) {
    ending->name = text_at(exception, "name");
    ending->value = text_at(exception, "value");
    ending->traceback = text_at(exception, "traceback");
    ending->lost_state = says(exception, "name", "InterpreterDied");
    if (ending->lost_state && strstr(ending->value, "out of memory")) ending->reason = KILN_OUT_OF_MEMORY;
    if (says(exception, "name", "InterpreterError")) ending->reason = KILN_FAILED;
}

static void on_cell_done(struct stint *stint, const struct kiln_result *result) {
    struct cell_stint *cell = cell_of(&stint->dealing);
    json_auto_t *exception = cell->exception;
    struct kiln_cell_result ending = {result->reason, .error = result->error,
                                      .soft_timeout = cell->has_passed_soft_timeout,
                                      .wall_ms = result->wall_ms};
    if (result->error) {
        ending.name = name_of(result->reason);
        ending.value = result->error->message;
        ending.traceback = "";
    } else if (exception) {
        take_exception(&ending, exception);
    }
    cell->options.on_done(NULL, &ending, cell->options.data);
}

int stint_cell(struct berth *berth, const struct kiln_cell_options *options, const char *logged,
               kiln_error *cause) {
    static const struct stint_kind kind = {sizeof(struct cell_stint),
                                           {on_stream_end, on_progress, on_try, .on_pause = stint_on_pause},
                                           on_deadline,
                                           on_cell_done};
    (void)logged;
    /* The route has no variables that last, so each cell is given the command line's, under its own. */
    AUTO(words_free) struct words env = {0};
    const char *const *lists[] = {berth->site->task->settings->env.items, options->env};
    struct error err;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const char *const *pair = lists[i]; pair && *pair; pair++)
            if (words_append(&env, *pair, &err) < 0) return stint_refuse(cause, &err);

    struct cell_stint *cell = stint_open(berth, &kind, cause);
    if (!cell) return -1;
    struct dealing *dealing = &cell->stint.dealing;
    cell->options = *options;
    dealing->request = (struct request){"POST", "/execute", .body = &dealing->body};
    body_text(&dealing->body, "code", options->code);
    body_text(&dealing->body, "context_id", options->context);
    body_pairs(&dealing->body, "env_vars", env.items);
    stint_address(&cell->stint, INTERPRETER_PORT);
    stint_start(&cell->stint);
    return 0;
}
