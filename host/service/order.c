/* A tenant's queue of orders. */
#include "host/service/order.h"

#include "host/service/budgets/ledger.h"
#include "host/service/drain.h"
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
    if (tenant->order_count >= MAX_ORDERS && !order->is_suspension) {
        order->on_done(order, &(struct error){EAGAIN, "too many calls are waiting for this sandbox",
                                              "wait for some to finish"});
        return;
    }
    order->run = run;
    order->placed_ms = uv_now(tenant->service->loop);
    order->awaited = AWAITS_NOTHING;
    tenant_hold(tenant)->order_count++;
    /* No owner may put off a budget or a drain by filling the queue. */
    list_append(order->is_suspension ? tenant->orders.next : &tenant->orders, &order->in_tenant);
    advance(tenant);
}

void order_yield_places(struct order *order, uint64_t count) {
    count = MIN(count, order->places);
    order->places -= count;
    if (count) ledger_count(order->tenant->service, order->payer, -(int64_t)count);
}

static void count_start(const struct order *order, bool has_failed) {
    static const uint64_t bounds_ms[START_BUCKETS] = START_BOUNDS_MS;
    struct service *service = order->tenant->service;
    struct starts *starts = &service->counters.starts[order->start];
    uint64_t took_ms = uv_now(service->loop) - order->placed_ms;
    starts->failures += has_failed;
    if (has_failed) return;
    starts->count++;
    starts->total_ms += took_ms;
    for (size_t i = 0; i < START_BUCKETS; i++) starts->within[i] += took_ms <= bounds_ms[i];
}

void order_finish(struct order *order, const struct error *failure) {
    struct tenant *tenant = order->tenant;
    order_yield_places(order, order->places);
    if (TAKE(order->payer)) count_start(order, failure);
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

static int check_start(const struct order *order, uint64_t places, struct error *err) {
    struct service *service = order->tenant->service;
    if (service_check_open(service, order->start != START_RESUME, err) < 0) return -1;
    return ledger_check(service, order->payer, places, err);
}

/* A drain may have begun, or the budget run out, while it waited. */
static void on_decided(struct claim *claim, const struct error *refusal) {
    struct order *order = CONTAINER_OF(claim, struct order, claim);
    struct error err;
    if (refusal) {
        order_finish(order, refusal);
    } else if (check_start(order, 0, &err) < 0) {
        admission_give_back(&order->tenant->service->admission, claim->room);
        order_finish(order, &err);
    } else {
        order->on_room(order);
    }
}

static void fail_as_withdrawn(struct order *order) {
    order_fail(order, &(kiln_error){ECANCELED, "the caller left before there was room", ""});
}

void order_claim(struct order *order, enum start_kind start, struct room room,
                 void (*on_room)(struct order *order)) {
    struct tenant *tenant = order->tenant;
    uint64_t places = MAX(room.sandboxes, 1); /* a halted one has its room already */
    struct error err;
    order->start = start;
    order->payer = start == START_FORK ? OR_DEFAULT(order->actor, tenant->owner) : tenant->key;
    if (check_start(order, places, &err) < 0) {
        order_finish(order, &err);
        return;
    }
    order->places = places;
    ledger_count(tenant->service, order->payer, (int64_t)places);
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
