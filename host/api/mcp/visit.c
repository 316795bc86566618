#include "host/api/mcp/visit.h"

#include "host/api/state.h"
#include "host/service/cells.h"
#include "host/service/lifecycle.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define MAX_VISITS 4096

static struct visit *visit_of(struct chore *chore) {
    return CONTAINER_OF(chore, struct visit, chore);
}

/* ---- Work in the tenant ---- */

static int run_cell(struct chore *chore, const struct kiln_cell_options *options, struct error *err) {
    const struct call *call = visit_of(chore)->call;
    return tenant_run_cell(call->tenant, &(struct cell_order){*options, .actor = call->caller.name},
                           &chore->cell, err);
}

static struct visit *visit_reading(struct reader *reader) {
    return CONTAINER_OF(reader, struct visit, reader);
}

static void on_start(struct reader *reader, const struct process *process) {
    (void)reader, (void)process;
}

static void on_output(struct reader *reader, enum kiln_output from, uint64_t offset, struct bytes bytes) {
    (void)offset;
    struct visit *visit = visit_reading(reader);
    visit->command.on_output(visit->chore.job, from, bytes.data, bytes.len, &visit->chore);
}

/* The result tells of the soft timeout too. */
static void on_warning(struct reader *reader, const char *message) {
    (void)reader, (void)message;
}

static void on_refusal(struct reader *reader, const char *message) {
    answer_note(&visit_reading(reader)->chore.answer, "network: %s", message);
}

static void on_end(struct reader *reader, const struct process *process, const struct kiln_result *result) {
    struct visit *visit = visit_reading(reader);
    visit->command.on_done(process->job, result, &visit->chore);
}

static void on_cut(struct reader *reader, const struct error *cause) {
    struct visit *visit = visit_reading(reader);
    visit_word_refusal(visit, cause);
    chore_finish(&visit->chore);
}

static size_t no_backlog(const struct reader *reader) {
    (void)reader;
    return 0;
}

static int run_command(struct chore *chore, const struct kiln_job_options *options, struct error *err) {
    static const struct reader_events events = {.on_start = on_start,
                                                .on_output = on_output,
                                                .on_warning = on_warning,
                                                .on_end = on_end,
                                                .on_cut = on_cut,
                                                .backlog = no_backlog,
                                                .on_refusal = on_refusal};
    struct visit *visit = visit_of(chore);
    json_auto_t *argv = value_of_texts(options->argv);
    const struct process_order order = {*options, argv, .actor = visit->call->caller.name};
    visit->command = *options;
    visit->reader = (struct reader){.events = &events};
    if (!argv) return error_no_memory(err);
    if (process_start(visit->call->tenant, &order, &visit->reader, err) < 0) return -1;
    chore->job = visit->reader.process->job;
    return 0;
}

static void log_file(struct chore *chore, const char *path, json_t *detail) {
    const struct call *call = visit_of(chore)->call;
    tenant_audit(call->tenant, call->caller.name, "file", path, detail);
}

static bool explains(struct chore *chore, const struct kiln_result *result) {
    struct visit *visit = visit_of(chore);
    struct error cause;
    if (!lifecycle_explains(visit->call->tenant, result, &cause)) return false;
    visit_word_refusal(visit, &cause);
    return true;
}

/* ---- The reply: plain JSON if it comes soon, and else a stream of events, which can be kept alive ---- */

static void begin_stream(struct call *call) {
    call_begin(call, HTTP_HEADERS({"Content-Type", "text/event-stream"}, {"Cache-Control", "no-cache"},
                                  {"X-Accel-Buffering", "no"}));
}

/* Takes the message. With none, this sends a comment. */
static void send_event(struct call *call, json_t *message) {
    AUTO_FREE char *text = json_dumps(message, JSON_COMPACT);
    json_decref(message);
    begin_stream(call);
    call_add_bytes(call, bytes_of_text(text ? "event: message\ndata: " : ":"));
    call_add_bytes(call, bytes_of_text(OR_DEFAULT(text, "")));
    call_add_bytes(call, bytes_of_text("\n\n"));
}

static void on_tick(struct chore *chore) {
    struct call *call = visit_of(chore)->call;
    if (call_unsent_bytes(call) == 0) send_event(call, chore_progress(chore));
}

static void reply(struct visit *visit) {
    struct call *call = visit->call;
    json_t *result = answer_conclude(&visit->chore.answer);
    if (call->tenant)
        json_object_set_new(result, "_meta", json_pack("{ss}", "kiln/" HANDLE, call->tenant->id));
    json_t *message = rpc_reply(&visit->chore.rpc, result);
    if (call->has_begun) {
        send_event(call, message);
        call_end(call);
    } else {
        call_reply(call, 200, message);
    }
}

static void on_done(struct chore *chore) {
    struct visit *visit = visit_of(chore);
    struct call *call = visit->call;
    if (call_is_open(call))
        reply(visit);
    else if (visit->is_first && !call->service->is_closing)
        lifecycle_end(call->tenant, KILN_CANCELLED, "its creator left before it was told the sandbox's id");
    list_remove(&visit->in_mcp);
    call->api->mcp.visit_count--;
    chore_free(chore);
    call_release(call);
}

/* ---- Starting and cancelling ---- */

/* A cancelled request gets no reply, and only a stream can end without one. */
static void cancel(struct visit *visit) {
    begin_stream(visit->call);
    call_end(visit->call);
    chore_cancel(&visit->chore);
}

void visits_cancel(struct call *call, const char *client, const json_t *id) {
    LIST_EACH (struct visit, visit, &call->api->mcp.visits, in_mcp)
        if (client[0] && strcmp(visit->address.client, client) == 0 &&
            strcmp(visit->call->caller.owner, call->caller.owner) == 0 &&
            (!id || json_equal(visit->chore.rpc.id, id)))
            cancel(visit);
}

/* To leave is to cancel, but only in the revisions that have no message for that. */
static void on_close(struct call *call) {
    struct visit *visit = call->state;
    if (!list_is_linked(&visit->in_mcp)) return;
    if (!visit->address.client[0]) chore_cancel(&visit->chore);
    /* A sandbox that is being made for a session will serve its next call. */
    if (!visit->is_creating) order_withdraw(&visit->order);
}

void visit_start(struct call *call, struct rpc *rpc, const struct address *address,
                 const struct offer *offer) {
    static const struct venue venue = {run_cell, run_command, log_file, explains, on_tick, on_done};
    static const struct call_events events = {.on_close = on_close};
    static const struct error busy = {EAGAIN, "the server has too many calls under way", "try again shortly"};
    struct mcp *mcp = &call->api->mcp;
    struct visit *visit = call_attach(call, &events, sizeof *visit);
    if (!visit) return;
    call_hold(call);
    visit->address = *address;
    list_append(&mcp->visits, &visit->in_mcp);
    mcp->visit_count++;
    if (!chore_open(&visit->chore, call->service->loop, &venue, rpc, offer))
        chore_finish(&visit->chore);
    else if (mcp->visit_count > MAX_VISITS)
        chore_fail(&visit->chore, &busy);
    else
        visit_lodge(visit);
}
