/* A cell's life.
 *
 * It ends with the runner's answer, or without one when the runner or the VM does. To stop a cell is to take
 * it out of the queue, or to interrupt it and kill its runner if no answer has come within the grace. */
#include "host/broker/cells/context.h"

#include "host/broker/boundary.h"
#include "host/broker/cells/cells.h"
#include "host/broker/holding.h"
#include "host/broker/secrets/secrets.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/utf8.h"
#include <inttypes.h>
#include <signal.h>

#define MAX_WAITING_CELLS 256
#define MAX_REQUEST_BYTES (16 * MIB)
#define MIN_RECHECK_MS 20

static PRINTF_LIKE(2) void give_notice(kiln_cell *cell, const char *format, ...) {
    char notice[800];
    va_list args;
    va_start(args, format);
    vsnprintf(notice, sizeof notice, format, args);
    va_end(args);
    if (cell->options.on_notice) cell->options.on_notice(cell, notice, cell->options.data);
}

static void leave_queue(kiln_cell *cell) {
    cell->context->waiting_count -= list_is_linked(&cell->waiting);
    list_remove(&cell->waiting);
}

static struct runner *runner_of(const kiln_cell *cell) {
    return cell->context->cell == cell ? cell->context->runner : NULL;
}

/* ---- Its time, which is the runner's, and so stands still in a pause ---- */

static uint64_t elapsed_ms(kiln_cell *cell) {
    if (runner_of(cell)) cell->result.wall_ms = runner_waited_ms(runner_of(cell));
    return cell->result.wall_ms;
}

static void set_next_alarm(kiln_cell *cell) {
    const struct kiln_cell_options *options = &cell->options;
    uint64_t next_ms = OR_DEFAULT(options->timeout_ms, UINT64_MAX), now_ms = elapsed_ms(cell);
    if (options->soft_timeout_ms && !cell->result.soft_timeout)
        next_ms = MIN(next_ms, options->soft_timeout_ms);
    if (cell->error.code)
        next_ms = MIN(cell->stopped_ms + options->grace_ms, cell->interrupted_ms + INTERRUPT_AGAIN_MS);
    if (next_ms != UINT64_MAX)
        alarm_set(cell->context->alarm, MAX(next_ms - MIN(next_ms, now_ms), MIN_RECHECK_MS));
}

static void interrupt(kiln_cell *cell) {
    cell->interrupted_ms = elapsed_ms(cell);
    job_queue_signal(runner_of(cell)->job, SIGINT, TARGET_GROUP, &(struct error){0});
}

void cell_stop(kiln_cell *cell, enum kiln_reason reason, const char *name, const struct error *err) {
    if (cell->error.code) return;
    cell->result.reason = reason;
    cell->error_name = name;
    cell->error = *err;
    cell->stopped_ms = elapsed_ms(cell);
    context_wake(cell->context);
    if (!runner_of(cell)) return;
    runner_pause(runner_of(cell), false); /* or the answer could not arrive */
    interrupt(cell);
    set_next_alarm(cell);
}

static void time_out(kiln_cell *cell) {
    struct error err;
    error_format(&err, ETIMEDOUT, "the cell was interrupted at its timeout of %g s",
                 (double)cell->options.timeout_ms / 1000);
    error_format_remedy(&err, "give it a longer timeout, or do the work in smaller steps");
    cell_stop(cell, KILN_TIMEOUT, "TimeoutError", &err);
}

static void warn(kiln_cell *cell) {
    const struct kiln_cell_options *options = &cell->options;
    char fate[64] = "";
    cell->result.soft_timeout = true;
    if (options->timeout_ms > options->soft_timeout_ms)
        snprintf(fate, sizeof fate, ", and will be interrupted at %g s", (double)options->timeout_ms / 1000);
    give_notice(cell, "this cell has passed its soft timeout of %g s%s; do long work in smaller steps",
                (double)options->soft_timeout_ms / 1000, fate);
}

void cell_on_alarm(kiln_cell *cell) {
    const struct kiln_cell_options *options = &cell->options;
    uint64_t now_ms = elapsed_ms(cell);
    if (!cell->error.code) {
        if (!cell->result.soft_timeout && now_ms >= OR_DEFAULT(options->soft_timeout_ms, UINT64_MAX))
            warn(cell);
        if (now_ms >= OR_DEFAULT(options->timeout_ms, UINT64_MAX)) time_out(cell);
    } else if (now_ms >= cell->stopped_ms + options->grace_ms &&
               !saving_owed_ms(cell->context->sandbox, options->grace_ms)) {
        char why[80];
        snprintf(why, sizeof why, "an interrupted cell did not stop within %g s",
                 (double)options->grace_ms / 1000);
        context_replace_runner(cell->context, why);
        return;
    } else if (now_ms >= cell->interrupted_ms + INTERRUPT_AGAIN_MS) {
        interrupt(cell);
    }
    if (runner_of(cell)) set_next_alarm(cell);
}

/* ---- Its turn ---- */

void cell_begin(kiln_cell *cell) {
    struct context *context = cell->context;
    context_wake(context);
    if (cell->request.len == 0) {
        cell_finish(cell, (struct bytes){0});
        return;
    }
    leave_queue(cell);
    context->cell = cell;
    context->runner->has_served |= !cell->is_own;
    runner_ask(context->runner, &cell->request);
    runner_pause(context->runner, cell->is_paused);
    set_next_alarm(cell);
    AUTO_FREE char *loss = cell->is_own ? NULL : TAKE(context->loss);
    if (loss)
        give_notice(cell, "the interpreter was restarted because %s, so the state of earlier cells is lost",
                    loss);
}

/* How many of these bytes are within the limit. */
static size_t admit_output(kiln_cell *cell, size_t len) {
    uint64_t most = OR_DEFAULT(cell->options.max_output_bytes, UINT64_MAX),
             left = most - cell->delivered_bytes;
    cell->delivered_bytes += MIN(len, left);
    if (len <= left) return len;
    struct error err;
    error_format(&err, EFBIG, "the cell was interrupted at its output limit of %" PRIu64 " bytes", most);
    error_format_remedy(&err, "have it print less");
    cell_stop(cell, KILN_OUTPUT_LIMIT, "OutputLimitError", &err);
    return left;
}

void cell_on_part(kiln_cell *cell, enum kiln_output from, const struct part *part) {
    if (cell->error.code && (cell->is_paused || cell->result.reason != KILN_TIMEOUT)) return;
    struct bytes bytes = {part->bytes.data, admit_output(cell, part->bytes.len)};
    if (part->kind == PART_TOO_LONG) {
        give_notice(cell, "a value was too large to show, at over 32 MiB; write it to a file");
    } else if (part->kind == PART_MESSAGE) {
        if (bytes.len == part->bytes.len) cell_display(cell, bytes);
    } else if ((bytes.len -= utf8_unfinished(bytes)) && cell->options.on_output) {
        cell->options.on_output(cell, from, (const char *)bytes.data, bytes.len, cell->options.data);
    }
}

/* ---- Its end ---- */

void cell_finish(kiln_cell *cell, struct bytes answer) {
    struct kiln_cell_result *result = &cell->result;
    kiln_error error;
    char words[sizeof error.message + sizeof error.remedy + 2];
    elapsed_ms(cell);
    leave_queue(cell);
    if (cell->context->cell == cell) cell->context->cell = NULL;

    result->count = strtoull(OR_DEFAULT(fields_get(answer, "count"), ""), NULL, 10);
    result->name = fields_get(answer, "name");
    result->value = fields_get(answer, "value");
    result->traceback = fields_get(answer, "traceback");
    result->was_refused = result->name && fields_get(answer, "refused");
    if (cell->error.code) {
        error_export(&cell->error, &error);
        snprintf(words, sizeof words, "%s%s%s", ERROR_WORDS(&error));
        result->error = &error;
        result->name = cell->error_name;
        result->value = words;
    }
    result->value = result->name ? OR_DEFAULT(result->value, "") : NULL;
    result->traceback = result->name ? OR_DEFAULT(result->traceback, "") : NULL;
    if (cell->options.on_done) cell->options.on_done(cell, result, cell->options.data);
    buffer_free(&cell->request);
    free(cell);
}

void cell_finish_without_runner(kiln_cell *cell, const char *why) {
    struct error *err = &cell->error;
    size_t len = strlen(err->message);
    snprintf(err->message + len, sizeof err->message - len,
             "%sthe interpreter was restarted because %.400s, so the state of earlier cells is lost",
             len ? ", and " : "", why);
    cell->result.lost_state = true;
    cell_finish(cell, (struct bytes){0});
}

/* ---- Making one ---- */

kiln_cell *cell_new(struct context *context, const struct kiln_cell_options *options, struct error *err) {
    if (context->waiting_count >= MAX_WAITING_CELLS) {
        error_format(err, EAGAIN, "%d cells are waiting for this context already", MAX_WAITING_CELLS);
        error_format_remedy(err, "wait for some to end, or use another context");
        return NULL;
    }
    kiln_cell *cell = malloc(sizeof *cell);
    if (!cell) {
        *err = NO_MEMORY;
        return NULL;
    }
    *cell = (kiln_cell){.context = context, .options = *options};
    cell->options.grace_ms = OR_DEFAULT(options->grace_ms, DEFAULT_CELL_GRACE_MS);
    list_append(&context->waiting, &cell->waiting);
    context->waiting_count++;
    context_wake(context);
    return cell;
}

static int add_fields(struct buffer *request, const char *name, const char *const *values,
                      struct error *err) {
    for (; values && *values; values++) {
        if (strlen(*values) > MAX_REQUEST_BYTES - MIN(request->len, MAX_REQUEST_BYTES)) {
            error_format(err, E2BIG, "a cell may have at most %llu MiB of code and variables",
                         MAX_REQUEST_BYTES / MIB);
            return error_remedy(err, "put the data in a file");
        }
        if (fields_add(request, name, *values) < 0) return error_no_memory(err);
    }
    return 0;
}

static int write_request(struct buffer *request, const struct kiln_cell_options *options, struct error *err) {
    if (!options->code) return error_set(err, EINVAL, "no code was given");
    if (check_env(options->env, err) < 0 || check_env(options->lasting_env, err) < 0 ||
        check_duration("a timeout", options->timeout_ms, err) < 0 ||
        check_duration("a soft timeout", options->soft_timeout_ms, err) < 0 ||
        check_duration("a grace", options->grace_ms, err) < 0 ||
        add_fields(request, "keep", options->lasting_env, err) < 0 ||
        add_fields(request, "env", options->env, err) < 0 ||
        add_fields(request, "module", options->refused_modules, err) < 0 ||
        add_fields(request, "call", options->refused_calls, err) < 0)
        return -1;
    return add_fields(request, "code", (const char *const[]){options->code, NULL}, err);
}

/* Takes the request. */
static kiln_cell *queue(kiln_sandbox *sandbox, const struct kiln_cell_options *options,
                        struct buffer *request, struct error *err) {
    struct context *context = write_request(request, options, err) < 0
                                  ? NULL
                                  : context_find(sandbox, options->context, options->language, err);
    kiln_cell *cell = context ? cell_new(context, options, err) : NULL;
    if (cell)
        cell->request = *request;
    else
        buffer_free(request);
    return cell;
}

int cells_warm(kiln_sandbox *sandbox, const struct kiln_cell_options *options, struct error *err) {
    struct buffer request = {0};
    if (fields_add(&request, "unseen", "1") < 0) {
        buffer_free(&request);
        return error_no_memory(err);
    }
    kiln_cell *cell = queue(sandbox, options, &request, err);
    if (!cell) return -1;
    cell->is_own = true;
    list_remove(&cell->waiting);
    list_append(cell->context->waiting.next, &cell->waiting); /* ahead of the caller's */
    return 0;
}

int kiln_cell_run(kiln_sandbox *sandbox, const struct kiln_cell_options *options, kiln_cell **cell,
                  kiln_error *err) {
    struct kiln_cell_options own;
    struct error fault;
    struct buffer request = {0};
    /* A runner from a template began before the sandbox had an authority to trust. */
    bool is_usable = options_copy(&own, sizeof own, options, &fault) == 0 &&
                     add_fields(&request, "keep", secrets_prepare_job(sandbox), &fault) == 0;
    if (!is_usable) buffer_free(&request);
    kiln_cell *made = is_usable ? queue(sandbox, &own, &request, &fault) : NULL;
    if (!made) return error_export(&fault, err);
    made->id = sandbox->last_job_id = job_next_id(sandbox);
    holding_update_ids(sandbox);
    if (cell) *cell = made;
    return 0;
}

uint64_t kiln_cell_id(const kiln_cell *cell) {
    return cell->id;
}

static void set_paused(kiln_cell *cell, bool is_paused) {
    cell->is_paused = is_paused;
    if (runner_of(cell) && !cell->error.code) runner_pause(runner_of(cell), is_paused);
}

void kiln_cell_pause(kiln_cell *cell) {
    set_paused(cell, true);
}

void kiln_cell_resume(kiln_cell *cell) {
    set_paused(cell, false);
}

void kiln_cell_cancel(kiln_cell *cell) {
    cell_stop(cell, KILN_CANCELLED, "CancelledError",
              &(struct error){ECANCELED, "the cell was cancelled", ""});
}
