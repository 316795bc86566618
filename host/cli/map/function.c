/* The steps that call a Python function on an item. The cells' code is always the same: the function's file
 * and the item reach the interpreter as variables, which function.py takes. */
#include "host/cli/map/berth.h"

#include "host/cli/library.h"
#include "host/cli/map/json_text.h"
#include "host/cli/map/meter.h"
#include "host/cli/status.h"
#include "host/store/audit_cell.h"
#include "host/store/values.h"
#include <openssl/evp.h>
#include <signal.h>
#include <string.h>

__asm__(".pushsection .rodata\n"
        "map_loading_code: .incbin \"host/cli/map/function.py\"\n"
        ".asciz \"function = load_function()\"\n"
        ".popsection");
extern const char map_loading_code[] __attribute__((visibility("hidden")));

#define CALLING_CODE "as_json(function(take_item()))"
#define MAX_ITEM_BYTES (15 * MIB) /* within a cell's 16 */
#define STATUS_RAISED 1

/* ---- Cells ---- */

static void on_output(kiln_cell *cell, enum kiln_output from, const char *text, size_t len, void *data) {
    (void)cell;
    struct berth *berth = data;
    item_keep_output(berth->item, from, (struct bytes){(const uint8_t *)text, len});
    cell_log_output(berth->cell_log, from, (struct bytes){(const uint8_t *)text, len});
}

static void on_display(kiln_cell *cell, const struct kiln_display *display, void *data) {
    (void)cell;
    struct berth *berth = data;
    struct attempt *last = &berth->item->last;
    const char *text = display->is_main ? kiln_display_get(display, "text") : NULL;
    cell_log_display(berth->cell_log, display);
    if (text && !last->value && !(last->value = strdup(text)))
        item_fail(berth->item, KILN_FAILED, STATUS_FAILED, &NO_MEMORY);
}

static void on_notice(kiln_cell *cell, const char *notice, void *data) {
    (void)cell;
    meter_warn(((struct berth *)data)->item, notice);
}

static int status_of(const struct kiln_cell_result *ending) {
    switch (ending->reason) {
    case KILN_TIMEOUT:
    case KILN_LIFETIME: return STATUS_TIMEOUT;
    case KILN_VM_LOST:
    case KILN_FAILED: return STATUS_FAILED;
    case KILN_OUT_OF_MEMORY:
    case KILN_OUTPUT_LIMIT: return STATUS_SIGNALED + SIGKILL;
    default: return ending->name ? STATUS_RAISED : 0;
    }
}

/* Returns the ending as a command's, which borrows `error`. */
static struct kiln_result take_ending(struct berth *berth, const struct kiln_cell_result *ending,
                                      kiln_error *error) {
    cell_log_close(TAKE(berth->cell_log), ending);
    berth->stay.is_spent |= ending->lost_state;
    if (ending->error)
        *error = *ending->error;
    else if (ending->name)
        snprintf(error->message, sizeof error->message, "%s%s%s", ending->name, ending->value[0] ? ": " : "",
                 ending->value);
    if (ending->name)
        berth->item->last.exception =
            json_pack("{so so so}", "name", value_of_text(ending->name), "value",
                      value_of_text(ending->value), "traceback", value_of_text(ending->traceback));
    return (struct kiln_result){.reason = ending->reason,
                                .exit_code = status_of(ending),
                                .soft_timeout = ending->soft_timeout,
                                .error = ending->name ? error : NULL,
                                .wall_ms = ending->wall_ms};
}

static bool run_cell(struct berth *berth, struct kiln_cell_options options, const char *logged) {
    options.size = sizeof options;
    options.context = berth->stay.context[0] ? berth->stay.context : NULL;
    options.grace_ms = berth->item->settings.sandbox.grace_ms;
    options.on_output = on_output;
    options.on_notice = on_notice;
    options.data = berth;
    kiln_error cause;
    return berth->site->venue->run_cell(berth, &options, logged, &cause) == 0 || berth_refuse(berth, &cause);
}

static bool fail_for_memory(struct berth *berth) {
    item_fail(berth->item, KILN_FAILED, STATUS_FAILED, &NO_MEMORY);
    return false;
}

PRINTF_LIKE(1) static char *text_of(const char *format, ...) {
    char *text;
    va_list args;
    va_start(args, format);
    int len = vasprintf(&text, format, args);
    va_end(args);
    return len < 0 ? NULL : text;
}

/* ---- Once in each sandbox ---- */

static bool needs_loading(const struct berth *berth, size_t round) {
    return !berth->site->task->argv && berth->stay.item_count == 0 && round == 0;
}

static void on_context(kiln_sandbox *sandbox, const struct kiln_context *context, const kiln_error *error,
                       void *data) {
    (void)sandbox;
    struct berth *berth = data;
    if (error)
        berth_refuse(berth, error);
    else
        snprintf(berth->stay.context, sizeof berth->stay.context, "%s", context->id);
    berth_go_on(berth);
}

/* The default context is the warm one, but has the image's user and folder. */
bool function_open_context(struct berth *berth, size_t round) {
    const struct kiln_job_options *job = &berth->item->settings.job;
    if (!needs_loading(berth, round) || (!job->user && !job->workdir)) return false;
    const struct kiln_context_options options = {sizeof options, .workdir = job->workdir, .user = job->user,
                                                 .on_done = on_context, .data = berth};
    kiln_error cause;
    return berth->site->venue->open_context(berth, &options, &cause) == 0 || berth_refuse(berth, &cause);
}

static void on_loaded(kiln_cell *cell, const struct kiln_cell_result *ending, void *data) {
    (void)cell;
    struct berth *berth = data;
    kiln_error cause = {0};
    struct kiln_result result = take_ending(berth, ending, &cause);
    if (result.exit_code != 0) {
        struct error err;
        library_error(&err, &cause);
        error_format_context(&err, "load %s", berth->item->settings.map.function);
        item_fail(berth->item, result.reason, result.exit_code, &err);
    }
    berth_go_on(berth);
}

bool function_load(struct berth *berth, size_t round) {
    if (!needs_loading(berth, round)) return false;
    const struct task *task = berth->site->task;
    struct bytes source = buffer_bytes(&task->function_source);
    AUTO_FREE char *base64 = malloc(source.len / 3 * 4 + 5);
    if (!base64) return fail_for_memory(berth);
    EVP_EncodeBlock((uint8_t *)base64, source.data, (int)source.len);

    AUTO_FREE char *variable =
        text_of("KILN_MAP_FUNCTION=%s/%s/%s", task->function_name, basename(task->function_file), base64);
    AUTO_FREE char *logged = text_of("%.*s", (int)source.len, source.data);
    if (!variable || !logged) return fail_for_memory(berth);
    return run_cell(berth,
                    (struct kiln_cell_options){.code = map_loading_code,
                                               .env = (const char *const[]){variable, NULL},
                                               .lasting_env = berth->outfit.cell_env.items,
                                               .timeout_ms = berth_limit_ms(berth),
                                               .on_done = on_loaded},
                    logged);
}

/* ---- For each item ---- */

static void on_called(kiln_cell *cell, const struct kiln_cell_result *ending, void *data) {
    (void)cell;
    struct berth *berth = data;
    kiln_error cause = {0};
    struct kiln_result result = take_ending(berth, ending, &cause);
    berth_take_result(berth, &result);
    if (item_has_failed(berth->item)) free(TAKE(berth->item->last.value));
    berth_go_on(berth);
}

static int list_variables(struct words *env, const struct item *item, const char *last, struct error *err) {
    if (item->input.len > MAX_ITEM_BYTES) {
        error_format(err, E2BIG, "a function's item may have at most %llu MiB", MAX_ITEM_BYTES / MIB);
        return error_remedy(err, "leave its data in a file, and have the line put that");
    }
    if (!last) return error_no_memory(err);
    for (size_t i = 0; i < item->settings.env.count; i++)
        if (words_append(env, item->settings.env.items[i], err) < 0) return -1;
    return words_append(env, last, err);
}

bool function_call(struct berth *berth, size_t round) {
    const struct task *task = berth->site->task;
    if (task->argv || round > 0) return false;
    struct item *item = berth->item;
    struct bytes json = item_json(item);
    AUTO_FREE char *variable = text_of("KILN_MAP_ITEM=%.*s", (int)json.len, json.data);
    AUTO(words_free) struct words env = {0};
    struct error err;
    if (list_variables(&env, item, variable, &err) < 0) {
        item_fail(item, KILN_FAILED, STATUS_FAILED, &err);
        return false;
    }

    char logged[256];
    snprintf(logged, sizeof logged, "%s(item)  # line %ju", task->function_name, (uintmax_t)item->line);
    const struct kiln_job_options *limits = &item->settings.job;
    return run_cell(berth,
                    (struct kiln_cell_options){.code = CALLING_CODE,
                                               .env = env.items,
                                               .soft_timeout_ms = limits->soft_timeout_ms,
                                               .timeout_ms = limits->timeout_ms,
                                               .max_output_bytes = limits->max_output_bytes,
                                               .on_display = on_display,
                                               .on_done = on_called},
                    logged);
}

/* The value goes into a result as it is, and a guest could make it look like more results. */
static int check_value(struct item *item, struct error *err) {
    const char *value = item->last.value;
    if (!value) {
        error_format(err, EFBIG, "the function's value did not arrive, as happens past 32 MiB");
        return error_remedy(err, "have it write a file, and --get that");
    }
    if (json_text_check((struct bytes){(const uint8_t *)value, strlen(value)}, err) == 0) return 0;
    free(TAKE(item->last.value));
    err->remedy[0] = '\0';
    return error_wrap(err, "the function's value");
}

bool function_check_value(struct berth *berth, size_t round) {
    return !berth->site->task->argv && round == 0 && berth_do_aside(berth, check_value);
}
