/* Passes a request to a port in the guest, on a connection of its own, and the reply back.
 *
 * It ends when the reply is whole, when the guest fails, which gives 502 or cuts the reply short, or when the
 * client leaves. After a switch of protocols the HTTP server has both connections. */
#include "host/api/onward.h"
#include "host/api/ports/dial.h"
#include "host/api/ports/headers.h"
#include "host/api/ports/name.h"
#include "host/api/router.h"
#include "host/api/verdict.h"
#include "host/http/stream.h"
#include "protocol/base/cleanup.h"
#include <string.h>

static uint32_t port_of(const struct call *call) {
    return ((const struct dial *)call->state)->port;
}

static void on_close(struct call *call) {
    if (call->onward) fetch_cancel(TAKE(call->onward));
}

/* ---- From the guest ---- */

static void on_reply_head(void *data, int status, const struct http_header *given) {
    struct call *call = data;
    if (!call_is_open(call)) return;
    const char *coding = http_find_header(given, "Transfer-Encoding");
    if (coding && strcasecmp(coding, "chunked") != 0)
        return call_refuse(call, EPORT_FAILED, "port %u replied with a Transfer-Encoding other than chunked",
                           port_of(call));
    AUTO(headers_free) struct headers headers = {0};
    if (headers_for_client(&headers, call, port_of(call), status, given) == 0)
        onward_begin_reply(call, status, headers.list);
}

static void on_reply_done(void *data, const struct error *failure) {
    struct call *call = data;
    call->onward = NULL;
    if (!failure) return call_end(call);
    struct error why = *failure;
    why.code = EPORT_FAILED;
    if (failure->code == EPROTO)
        error_format_remedy(&why, "only plain HTTP passes here; for other protocols use `kiln port %s %u`",
                            call->tenant->id, port_of(call));
    else
        error_format_remedy(&why, "see to the program there; if the sandbox was just being saved, try again");
    tenant_check(call->tenant, &why); /* a pause or an end is the better reason */
    call_fail(call, &why);
}

static void on_switch(void *data, const struct http_header *given, struct stream *stream) {
    struct call *call = data;
    call->onward = NULL;
    AUTO(headers_free) struct headers headers = {0};
    if (call_is_open(call) && headers_for_client(&headers, call, port_of(call), 101, given) == 0)
        call_switch(call, headers.list, stream);
    else
        stream_close(&stream);
}

/* ---- Starting ---- */

static void on_connected(struct call *call, int fd) {
    static const struct call_events passing = {ONWARD_EVENTS, .on_close = on_close};
    AUTO_CLOSE int owned = fd;
    const struct http_exchange *exchange = call->exchange;
    const char *query = http_verbatim_query(exchange);
    AUTO_FREE char *target = NULL;
    if (asprintf(&target, "%s%s%s", http_path(exchange), query ? "?" : "", OR_DEFAULT(query, "")) < 0) {
        target = NULL;
        return call_fail(call, &NO_MEMORY);
    }
    AUTO(headers_free) struct headers headers = {0};
    if (headers_for_guest(&headers, call, port_of(call)) < 0) return;

    struct fetch_options options = onward_options(call);
    options.url = target;
    options.headers = headers.list;
    options.on_head = on_reply_head;
    options.on_done = on_reply_done;
    options.on_switch = headers_upgrade(call) ? on_switch : NULL;
    char peer[96];
    snprintf(peer, sizeof peer, "port %u of the sandbox %s", port_of(call), call->tenant->id);
    struct error err;
    if (fetch_start_on(call->service->loop, take_fd(&owned), peer, &options, &call->onward, &err) < 0)
        return call_fail(call, &err);
    call_watch(call, &passing);
}

static void pass_on(struct call *call) {
    static const struct call_events dialling = {.on_close = on_close};
    if (strcmp(http_method(call->exchange), "CONNECT") == 0)
        return call_refuse(call, EWRONG_METHOD,
                           "a port does not take CONNECT; for plain TCP use `kiln port`");
    struct dial *dial = call_attach(call, &dialling, sizeof *dial);
    if (!dial) return;
    dial->port = destination_of(call->api, call->exchange).port;
    dial->on_connected = on_connected;
    dial_start(call);
}

const struct route port_proxy_route = {NULL, "**", pass_on, .access = FOR_VISITORS, NEEDS_VM};
