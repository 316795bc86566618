/* The routes of E2B's code interpreter. Its clients keep their own timeout, and hang up when that is over. */
#include "host/service/cells.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/store/cell_lines.h"
#include "host/store/values.h"

/* ---- Running a cell ---- */

struct execution {
    struct call *call;
    kiln_cell *cell; /* NULL once it is done */
};

/* Sends the lines in the call's buffer, unless `status` says that they could not be made. */
static void send_lines(struct execution *execution, int status) {
    struct call *call = execution->call;
    if (status < 0)
        call_abort(call);
    else
        call_add_bytes(call, buffer_bytes(&call->buffer));
    buffer_free(&call->buffer);
    if (execution->cell && call_unsent_bytes(call) > FULL_REPLY_BYTES) kiln_cell_pause(execution->cell);
}

static void on_output(kiln_cell *cell, enum kiln_output from, const char *text, size_t len, void *data) {
    (void)cell;
    struct execution *execution = data;
    send_lines(execution, cell_lines_add_output(&execution->call->buffer, from, text, len));
}

static void on_display(kiln_cell *cell, const struct kiln_display *display, void *data) {
    (void)cell;
    struct execution *execution = data;
    send_lines(execution, cell_lines_add_display(&execution->call->buffer, display));
}

static void on_notice(kiln_cell *cell, const char *notice, void *data) {
    (void)cell;
    struct execution *execution = data;
    send_lines(execution, cell_lines_add_notice(&execution->call->buffer, notice));
}

/* Only a broken connection makes a client ask whether the sandbox is still there. */
static void on_done(kiln_cell *cell, const struct kiln_cell_result *result, void *data) {
    (void)cell;
    struct execution *execution = data;
    struct call *call = execution->call;
    struct error cause;
    execution->cell = NULL;
    if (tenant_explains_cell(call->tenant, result, &cause)) {
        on_notice(NULL, cause.message, execution);
        call_abort(call);
    } else {
        send_lines(execution, cell_lines_add_result(&call->buffer, result));
        call_end(call);
    }
    call_release(call);
}

static void on_drain(struct call *call) {
    const struct execution *execution = call->state;
    if (execution->cell) kiln_cell_resume(execution->cell);
}

static void on_close(struct call *call) {
    const struct execution *execution = call->state;
    if (execution->cell) kiln_cell_cancel(execution->cell);
}

static void execute(struct call *call) {
    static const struct call_events events = {.on_drain = on_drain, .on_close = on_close};
    struct cell_order order = {
        {.on_output = on_output, .on_display = on_display, .on_notice = on_notice, .on_done = on_done},
        .actor = call->caller.name};
    struct error err;
    if (!READ_BODY(call, TEXT("code", &order.cell.code), TEXT("language", &order.cell.language),
                   TEXT("context_id", &order.cell.context), TEXTS("env_vars", &order.env)) ||
        !require(call, order.cell.code, "code"))
        return;
    struct execution *execution = order.cell.data = call_attach(call, &events, sizeof *execution);
    if (!execution) return;
    if (tenant_run_cell(call->tenant, &order, &execution->cell, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    /* The JavaScript SDK starts its timeout only when it has the head of the reply. */
    call_begin(call_hold(call), HTTP_HEADERS({"Content-Type", "application/x-ndjson"}));
    call_keep_alive(call, "{\"type\":\"keepalive\"}");
}

/* ---- Contexts ---- */

static json_t *value_of_context(const struct kiln_context *context) {
    return json_pack("{ss ss so}", "id", context->id, "language", context->language, "cwd",
                     value_of_text(context->workdir[0] ? context->workdir : "~"));
}

static void audit(const struct call *call, const char *action, const char *id) {
    tenant_audit(call->tenant, call->caller.name, "context", id, json_pack("{ss}", "action", action));
}

static void on_started(kiln_sandbox *sandbox, const struct kiln_context *context, const kiln_error *error,
                       void *data) {
    (void)sandbox;
    struct call *call = data;
    struct error failure;
    if (context) {
        audit(call, call->segments[0] ? "restart" : "create", context->id);
        call_reply(call, 200, value_of_context(context));
    } else {
        /* What the guest refuses here, such as a folder that is not there, is the request's fault. */
        if (tenant_check(call->tenant, &failure) == 0) {
            error_import(&failure, error);
            failure.code = error->code == ETIMEDOUT ? ETIMEDOUT : error->code == ECANCELED ? EBUSY : EINVAL;
        }
        call_fail(call, &failure);
    }
    call_release(call);
}

static void await_start(struct call *call, int status, const kiln_error *cause) {
    if (status < 0)
        call_conclude(call, status, cause);
    else
        call_hold(call);
}

static void create_context(struct call *call) {
    struct kiln_context_options options = {sizeof options, .on_done = on_started, .data = call};
    kiln_error cause;
    if (READ_BODY(call, TEXT("language", &options.language), TEXT("cwd", &options.workdir)))
        await_start(call, kiln_context_create(call->tenant->sandbox, &options, &cause), &cause);
}

static void restart_context(struct call *call) {
    kiln_error cause;
    await_start(call,
                kiln_context_restart(call->tenant->sandbox, call->segments[0], on_started, call, &cause),
                &cause);
}

static void remove_context(struct call *call) {
    kiln_error cause;
    int status = kiln_context_remove(call->tenant->sandbox, call->segments[0], &cause);
    if (status == 0) audit(call, "remove", call->segments[0]);
    call_conclude(call, status, &cause);
}

static void add_context(const struct kiln_context *context, void *contexts) {
    json_array_append_new(contexts, value_of_context(context));
}

static void list_contexts(struct call *call) {
    json_t *contexts = json_array();
    kiln_context_list(call->tenant->sandbox, add_context, contexts);
    call_reply(call, 200, contexts);
}

const struct route e2b_cell_routes[] = {
    {"POST", "/execute", execute, FOR_TOKEN, TAKES_JSON | NEEDS_VM, .dialect = LINES},
    {"GET", "/contexts", list_contexts, FOR_TRAFFIC, .flags = NEEDS_VM},
    {"POST", "/contexts", create_context, FOR_TRAFFIC, .flags = TAKES_JSON | NEEDS_VM},
    {"POST", "/contexts/*/restart", restart_context, FOR_TRAFFIC, .flags = NEEDS_VM},
    {"DELETE", "/contexts/*", remove_context, FOR_TRAFFIC, .flags = NEEDS_VM},
    {0},
};
