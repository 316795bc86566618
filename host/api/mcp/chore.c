#include "host/api/mcp/chore.h"

#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

#define FILE_TIMEOUT_S 60

static void on_tick(void *data) {
    struct chore *chore = data;
    chore->ticks++;
    alarm_set(chore->ticker, TICK_MS);
    if (!chore->is_cancelled) chore->venue->on_tick(chore);
}

bool chore_open(struct chore *chore, uv_loop_t *loop, const struct venue *venue, struct rpc *rpc,
                const struct offer *offer) {
    *chore = (struct chore){venue, rpc_tool(rpc, offer), *rpc, .ticker = alarm_open(loop, on_tick, chore)};
    rpc->message = NULL;
    if (chore->ticker) alarm_set(chore->ticker, TICK_MS);
    answer_init(&chore->answer);
    chore->arguments = tool_read_arguments(chore->tool, offer->has_handles,
                                           json_object_get(chore->rpc.params, "arguments"), &chore->answer);
    return chore->arguments;
}

void chore_start(struct chore *chore, kiln_sandbox *sandbox, uint64_t soft_timeout_ms) {
    chore->sandbox = sandbox;
    chore->soft_timeout_ms = soft_timeout_ms;
    if (chore->is_cancelled)
        chore_finish(chore);
    else
        chore->tool->start(chore);
}

void chore_cancel(struct chore *chore) {
    chore->is_cancelled = true;
    if (chore->job) kiln_job_cancel(chore->job);
    if (chore->cell) kiln_cell_cancel(chore->cell);
}

void chore_finish(struct chore *chore) {
    chore->job = NULL;
    chore->cell = NULL;
    alarm_close(&chore->ticker);
    chore->venue->on_done(chore);
}

void chore_fail(struct chore *chore, const struct error *failure) {
    answer_fail_with(&chore->answer, failure->message, failure->remedy);
    chore_finish(chore);
}

void chore_free(struct chore *chore) {
    rpc_free(&chore->rpc);
    json_decref(chore->arguments);
    answer_free(&chore->answer);
    buffer_free(&chore->bytes);
    free(chore->path);
}

json_t *chore_progress(const struct chore *chore) {
    return rpc_progress(&chore->rpc, chore->ticks * TICK_MS / 1000);
}

uint64_t chore_timeout_ms(const struct chore *chore) {
    return (uint64_t)(1000 * OR_DEFAULT(chore_number(chore, "timeout"), FILE_TIMEOUT_S));
}

const char *chore_text(const struct chore *chore, const char *name) {
    return text_or_null(chore->arguments, name);
}

double chore_number(const struct chore *chore, const char *name) {
    return json_number_value(json_object_get(chore->arguments, name));
}
