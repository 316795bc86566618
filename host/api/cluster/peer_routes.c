/* The routes that only nodes have between them. */
#include "host/api/cluster/arrival.h"
#include "host/api/cluster/copying.h"
#include "host/api/cluster/holdings.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/api/state.h"
#include "host/service/drain.h"
#include "host/service/lifecycle.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"

#define PIECE_BYTES (512 * KIB)

/* ---- Whether a thing is here ---- */

static void reply_with_rank(struct call *call, int64_t rank) {
    call_reply(call, 200, json_pack("{sI}", "rank", rank));
}

/* One that has left only events ranks below one that is there, and the longer ago the lower. */
static void on_searched(void *data, json_t *events, const struct error *failure) {
    struct call *call = data;
    int64_t last_ms;
    if (failure)
        call_fail(call, failure);
    else if (time_parse(text_at(json_array_get(events, 0), "time"), &last_ms) == 0)
        reply_with_rank(call, MIN(last_ms - time_now_ms(), -1));
    else
        call_refuse(call, ENOENT, "it is not here");
    call_release(call);
}

static void look_for_thing(struct call *call) {
    struct thing thing;
    int64_t rank;
    snprintf(thing.key, sizeof thing.key, "%s", OR_DEFAULT(http_query(call->exchange, "key"), ""));
    const char *sandbox = thing_name_if(&thing, SANDBOX);
    if (call->service->is_closing)
        call_fail(call, &STOPPING_ERROR);
    else if (holdings_have(call->api->node, &thing, &rank))
        reply_with_rank(call, rank);
    else if (sandbox)
        audit_search(call->service->clerk, &(struct audit_query){.sandbox = sandbox, .limit = 1}, on_searched,
                     call_hold(call));
    else
        call_refuse(call, ENOENT, "it is not here");
}

static void seek(struct call *call) {
    node_await(call, 0, true, look_for_thing);
}

/* ---- A file of the stock ---- */

struct sending {
    struct call *call;
    int fd;
    uv_fs_t read;
    bool is_reading;
    char piece[PIECE_BYTES];
};

static void send_more(struct call *call);

static void on_read(uv_fs_t *read) {
    struct sending *sending = CONTAINER_OF(read, struct sending, read);
    struct call *call = sending->call;
    ssize_t len = read->result;
    uv_fs_req_cleanup(read);
    sending->is_reading = false;
    if (len < 0) call_abort(call);
    if (len == 0) call_end(call);
    call_add_bytes(call, (struct bytes){(const uint8_t *)sending->piece, (size_t)MAX(len, 0)});
    send_more(call);
    call_release(call);
}

static void send_more(struct call *call) {
    struct sending *sending = call->state;
    if (sending->is_reading || !call_is_open(call) || call_unsent_bytes(call) > FULL_REPLY_BYTES) return;
    sending->is_reading = true;
    uv_fs_read(call_hold(call)->service->loop, &sending->read, sending->fd,
               &(uv_buf_t){sending->piece, PIECE_BYTES}, 1, -1, on_read);
}

static void close_file(struct call *call) {
    close_fd(&((struct sending *)call->state)->fd);
}

static void send_file(struct call *call) {
    static const struct call_events events = {.on_drain = send_more, .on_free = close_file};
    struct sending *sending = call_attach(call, &events, sizeof *sending);
    if (!sending) return;
    if ((sending->fd = stock_take(&call->api->node->stock, call->segments[0])) < 0)
        return call_refuse(call, ENOENT, "no file here has that digest");
    call_begin(call, HTTP_HEADERS({"Content-Type", "application/octet-stream"}));
    send_more(call);
}

/* ---- A paused sandbox that is to come here ---- */

static void confirm(void *data, const struct error *failure) {
    if (failure)
        call_fail(data, failure);
    else
        call_confirm(data);
    call_release(data);
}

static void take_copy(struct call *call) {
    const char *source = "";
    json_t *files = NULL;
    struct error err;
    if (!READ_BODY(call, TEXT("node", &source), TEXTS("files", &files)) || !require(call, files, "files"))
        return;
    if (service_check_open(call->service, true, &err) < 0 || tenants_check_count(call->service, 1, &err) < 0)
        call_fail(call, &err);
    else
        copy_fetch(call->api->node, source, files, confirm, call_hold(call));
}

static void take_sandbox(struct call *call) {
    const char *source = "", *move = "";
    json_t *files = NULL, *document = NULL;
    if (READ_BODY(call, TEXT("node", &source), TEXTS("files", &files), OBJECT("sandbox", &document),
                  TEXT("move", &move)) &&
        require(call, files && document && move[0], "files, a sandbox and a move"))
        arrival_start(call->api->node, source, move, files, document, confirm, call_hold(call));
}

/* ---- A sandbox that nobody has been told of ---- */

static void call_off(struct call *call) {
    if (call->service->is_closing) return call_fail(call, &STOPPING_ERROR);
    LIST_EACH (struct tenant, tenant, &call->service->tenants, in_service) {
        if (strcmp(tenant->ticket, call->segments[0]) != 0) continue;
        lifecycle_end(tenant, KILN_CANCELLED, "its creator was cut off before it was ready");
        break;
    }
    call_confirm(call);
}

const struct route peer_routes[] = {
    {"DELETE", PEER_PATH "/tickets/*", call_off, .access = FOR_NODES},
    {"GET", PEER_PATH "/things", seek, .access = FOR_NODES},
    {"GET", PEER_PATH "/files/*", send_file, .access = FOR_NODES},
    {"POST", PEER_PATH "/copies", take_copy, .access = FOR_NODES, TAKES_JSON},
    {"POST", PEER_PATH "/arrivals", take_sandbox, .access = FOR_NODES, TAKES_JSON},
    {0},
};
