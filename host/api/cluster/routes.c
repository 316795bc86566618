/* kiln's own routes for nodes: listing, draining and removing them. */
#include "host/api/cluster/move.h"
#include "host/api/cluster/roster.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/api/state.h"
#include "host/cluster/batch.h"
#include "host/service/drain.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"

#define NODES "/kiln/v1/nodes"
#define NODE_KIND "node" /* of audit events */
#define PAUSING_MS (10 * 60 * 1000ULL)

static void list(struct call *call) {
    call_reply(call, 200, roster_describe(call->api));
}

static void audit(const struct call *call, const char *action) {
    audit_record(call->service->clerk, &(struct audit_event){NODE_KIND, call->caller.owner, call->caller.name,
                                                             .text = call->segments[0],
                                                             .detail = json_pack("{ss}", "action", action)});
}

/* ---- Draining, which goes on if its client leaves ---- */

struct drainage {
    struct call *call; /* held */
    json_t *ids;       /* of the sandboxes that are yet to be moved */
    struct alarm *alarm;
    json_int_t moved, left;
};

static void finish(struct drainage *drainage) {
    struct call *call = drainage->call;
    if (call->service->is_closing) call_fail(call, &STOPPING_ERROR);
    if (!call->service->is_draining) call_refuse(call, ECANCELED, "the drain has been called off");
    call_send(call,
              json_pack("{ss sI sI}", "type", "drained", "moved", drainage->moved, "left", drainage->left));
    call_end(call);
    call->api->node->is_moving_out = false;
    alarm_close(&drainage->alarm);
    json_decref(drainage->ids);
    call_release(call);
}

static void on_moved(void *data, const char *id, const char *peer, const struct error *failure) {
    struct drainage *drainage = data;
    ++*(failure ? &drainage->left : &drainage->moved);
    call_send(drainage->call, failure
                                  ? json_pack("{ss ss so}", "type", "left", "sandbox", id, "message",
                                              value_of_failure(failure))
                                  : json_pack("{ss ss ss}", "type", "moved", "sandbox", id, "node", peer));
    alarm_set(drainage->alarm, 0);
}

static void move_next(void *data) {
    struct drainage *drainage = data;
    struct service *service = drainage->call->service;
    for (size_t left; service->is_draining && (left = json_array_size(drainage->ids));) {
        struct tenant *tenant =
            tenant_find(service, json_string_value(json_array_get(drainage->ids, left - 1)));
        json_array_remove(drainage->ids, left - 1);
        if (tenant && tenant->state != TENANT_ENDED)
            return move_start(drainage->call->api->node, tenant, on_moved, drainage);
    }
    finish(drainage);
}

static void on_at_rest(void *data) {
    struct drainage *drainage = data;
    LIST_EACH (struct tenant, tenant, &drainage->call->service->tenants, in_service)
        json_array_append_new(drainage->ids, json_string(tenant->id));
    alarm_set(drainage->alarm, 0);
}

static void drain(struct call *call) {
    struct node *node = call->api->node;
    uint64_t finish_ms = 0;
    if (!READ_BODY(call, COUNT_UP_TO(LONGEST_TIME_MS, "finish_ms", &finish_ms))) return;
    if (node->is_closing) return call_fail(call, &STOPPING_ERROR);
    if (node->is_moving_out)
        return call_refuse(call, EBUSY, "the node %s is being drained already", node->name);
    struct drainage *drainage = call_attach(call, NULL, sizeof *drainage);
    if (!drainage) return;
    if (!(drainage->alarm = alarm_open(call->service->loop, move_next, drainage)))
        return call_fail(call, &NO_MEMORY);
    drainage->ids = json_array();
    node->is_moving_out = true;
    audit(call_hold(call), "drain");
    call_send(call, json_pack("{ss so}", "type", "draining", "running",
                              value_of_count(drain_count_running(call->service))));
    call_keep_alive(call, "{\"type\":\"keepalive\"}");
    service_drain(call->service, !finish_ms, OR_DEFAULT(finish_ms, PAUSING_MS), on_at_rest, drainage);
    node_poke(node);
}

static void undrain(struct call *call) {
    audit(call, "undrain");
    service_undrain(call->service);
    call_confirm(call);
}

/* ---- Removing ---- */

static void on_removed(void *data, const struct error *failure) {
    struct call *call = data;
    if (!failure) audit(call, "remove");
    if (failure)
        call_refuse(call, ENOT_SERVING, "%s; try again", failure->message);
    else
        call_confirm(call);
    call_release(call);
}

static void remove_node(struct call *call) {
    struct node *node = call->api->node;
    const char *name = call->segments[0];
    struct error err;
    if (node->is_closing || node->refusal.code)
        return call_fail(call, node->is_closing ? &STOPPING_ERROR : &node->refusal);
    if (roster_check(node, name, &err) == 0)
        return call_refuse(call, EBUSY, "the node %s is alive; drain it and stop its server first", name);
    if (err.code == ENOENT) return call_fail(call, &err);
    struct batch batch = {.replica = &node->replica};
    batch_if_absent(&batch, ALIVE, name);
    batch_delete(&batch, MEMBERS, name);
    batch_delete(&batch, USAGE, name);
    batch_put(&batch, OFFICES, "last-removed", json_string(name), NULL); /* by which the replica is awaited */
    if (!batch_send(&batch, on_removed, call_hold(call))) on_removed(call, &NO_MEMORY);
}

const struct route node_routes[] = {
    {"GET", NODES, list, .access = FOR_KEYS},
    {"DELETE", NODES "/*", remove_node, .access = FOR_OPERATOR},
    {"POST", NODES "/*/drain", drain, .access = FOR_OPERATOR, TAKES_JSON, LINES, AT_NODE_IN_PATH},
    {"DELETE", NODES "/*/drain", undrain, .access = FOR_OPERATOR, .locus = AT_NODE_IN_PATH},
    {0},
};
