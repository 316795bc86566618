/* A tenant's queue of orders. */
#include "host/service/order.h"

#include "protocol/base/cleanup.h"

#define MAX_ORDERS 1024

/* In a loop, since orders that finish at once would otherwise nest as deep as the queue is long. */
static void advance(struct tenant *tenant) {
    if (tenant->is_advancing) return;
    tenant_hold(tenant)->is_advancing = true;
    for (struct list *node; !tenant->order && (node = list_pop(&tenant->orders));) {
        tenant->order = CONTAINER_OF(node, struct order, in_tenant);
        if (tenant->service->is_closing)
            order_finish(tenant->order, &STOPPING_ERROR);
        else
            tenant->order->run(tenant->order);
    }
    tenant->is_advancing = false;
    tenant_release(tenant);
}

void order_place(struct tenant *tenant, struct order *order, void (*run)(struct order *order)) {
    order->tenant = tenant;
    if (tenant->order_count >= MAX_ORDERS) {
        order->on_done(order, &(struct error){EAGAIN, "too many calls are waiting for this sandbox",
                                              "wait for some to finish"});
        return;
    }
    order->run = run;
    order->placed_ms = uv_now(tenant->service->loop);
    order->awaited = AWAITS_NOTHING;
    tenant_hold(tenant)->order_count++;
    list_append(&tenant->orders, &order->in_tenant);
    advance(tenant);
}

void order_finish(struct order *order, const struct error *failure) {
    struct tenant *tenant = order->tenant;
    tenant->order = NULL;
    tenant->order_count--;
    order->on_done(order, failure);
    advance(tenant);
    tenant_release(tenant);
}

/* That its tenant has ended is the better reason for any failure. */
void order_fail(struct order *order, const kiln_error *cause) {
    struct error failure;
    bool is_over = order->tenant->state == TENANT_ENDED || order->tenant->service->is_closing;
    if (!is_over || tenant_check(order->tenant, &failure) == 0) error_import(&failure, cause);
    order_finish(order, &failure);
}

bool order_needs_running(struct order *order) {
    struct error err;
    if (tenant_check(order->tenant, &err) == 0) return true;
    order_finish(order, &err);
    return false;
}

void order_notice(struct tenant *tenant, enum awaited event) {
    if (tenant->order && tenant->order->awaited == event) order_finish(tenant->order, NULL);
}

static void on_stored(void *data, json_t *result, const struct error *failure) {
    (void)result;
    order_finish(data, failure);
}

void order_store(struct order *order) {
    tenant_store(order->tenant, on_stored, order);
}

static void on_decided(struct claim *claim, const struct error *refusal) {
    struct order *order = CONTAINER_OF(claim, struct order, claim);
    if (refusal)
        order_finish(order, refusal);
    else
        order->on_room(order);
}

static void fail_as_withdrawn(struct order *order) {
    order_fail(order, &(kiln_error){ECANCELED, "the caller left before there was room", ""});
}

void order_claim(struct order *order, struct room room, void (*on_room)(struct order *order)) {
    struct tenant *tenant = order->tenant;
    order->on_room = on_room;
    order->claim = (struct claim){room, tenant->owner, order->placed_ms, .on_decided = on_decided};
    if (order->is_withdrawn)
        fail_as_withdrawn(order);
    else
        admission_ask(&tenant->service->admission, &order->claim);
}

void order_withdraw(struct order *order) {
    order->is_withdrawn = true;
    if (order->claim.line && admission_withdraw(&order->tenant->service->admission, &order->claim))
        fail_as_withdrawn(order);
}
