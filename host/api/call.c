/* A call's life. Its replies are in reply.c. */
#include "host/api/call.h"

#include "host/api/cluster/dispatch.h"
#include "host/api/errand.h"
#include "host/api/state.h"
#include "protocol/base/cleanup.h"

#define TELL(call, event) ((call)->events && (call)->events->event ? (call)->events->event(call) : (void)0)

struct call *call_hold(struct call *call) {
    call->holds++;
    return call;
}

void call_release(struct call *call) {
    if (--call->holds > 0) return;
    struct service *service = call->service;
    receipt_settle(call, 0, NULL);
    call->api->body_bytes -= call->body_bytes;
    TELL(call, on_free);
    dispatch_forget(call);
    for (size_t i = 0; i < MAX_SEGMENTS; i++) free(call->segments[i]);
    tenant_release(call->tenant);
    json_decref(call->body);
    buffer_free(&call->buffer);
    free(call->errand);
    free(call->user);
    free(call->state);
    free(call);
    service_release(service);
}

bool call_is_open(const struct call *call) {
    return call->exchange && !call->is_answered;
}

/* ---- The exchange's callbacks ---- */

const char *call_query(const struct call *call, const char *name) {
    const char *value = http_query(call->exchange, name);
    return value && value[0] ? value : NULL;
}

static size_t on_body(void *data, struct bytes bytes) {
    struct call *call = data;
    return call_is_open(call) && call->events->on_body ? call->events->on_body(call, bytes) : bytes.len;
}

static void on_body_end(void *data) {
    struct call *call = data;
    if (call_is_open(call)) TELL(call, on_body_end);
}

static void on_drain(void *data) {
    struct call *call = data;
    errand_go_on(call);
    TELL(call, on_drain);
}

static void on_close(void *data) {
    struct call *call = data;
    call->exchange = NULL;
    call->api->port_connections -= call->is_for_port;
    alarm_close(&call->heartbeat);
    alarm_close(&call->deadline);
    order_withdraw(&call->order);
    errand_cancel(call);
    TELL(call, on_close);
    call_release(call);
}

void call_watch(struct call *call, const struct call_events *events) {
    static const struct http_events reading = {on_body, on_body_end, on_drain, on_close};
    static const struct http_events waiting = {.on_drain = on_drain, .on_close = on_close};
    call->events = events;
    if (call->exchange)
        http_watch(call->exchange, events && (events->on_body || events->on_body_end) ? &reading : &waiting,
                   call);
}

void *call_attach(struct call *call, const struct call_events *events, size_t state_bytes) {
    struct call **state = call->state = calloc(1, state_bytes);
    if (!state) {
        call_fail(call, &NO_MEMORY);
        return NULL;
    }
    *state = call;
    call_watch(call, events);
    return state;
}

void call_resume_body(struct call *call) {
    if (call->exchange) http_resume_body(call->exchange);
}

struct call *call_open(struct api *api, struct http_exchange *exchange) {
    struct call *call = malloc(sizeof *call);
    if (!call) {
        http_reply(exchange, 503, NULL, bytes_of_text("out of memory\n"));
        return NULL;
    }
    *call = (struct call){api, &api->service, exchange, .holds = 1};
    service_hold(call->service);
    call_watch(call, NULL);
    return call;
}

/* ---- Orders ---- */

static void on_order_done(struct order *order, const struct error *failure) {
    struct call *call = CONTAINER_OF(order, struct call, order);
    if (failure)
        call_fail(call, failure);
    else
        call->on_ordered(call);
    call_release(call);
}

struct order *call_order(struct call *call, call_step *then) {
    call_hold(call)->on_ordered = then;
    call->order = (struct order){on_order_done, .actor = call->caller.name};
    return &call->order;
}

static void go_on_if_wanted(struct call *call) {
    if (call_is_open(call)) call->next(call);
}

void call_wake(struct call *call, call_step *then) {
    struct tenant *tenant = call->tenant;
    call->next = then;
    if (tenant->state == TENANT_RUNNING && !tenant->is_pausing && !tenant->launcher &&
        !call->service->is_closing)
        then(call);
    else
        order_wake(tenant, call_order(call, go_on_if_wanted));
}
