#include "host/api/cluster/canvass.h"

#include "host/api/cluster/roster.h"
#include "host/api/state.h"
#include "host/http/encoding.h"
#include "protocol/base/cleanup.h"

#define MAX_CANVASSES 512 /* for callers with a key, and as many for those without */
#define AT_ONCE 32
#define MAX_GATHERED_BYTES (256 * MIB)
#define GATHERING_MS 60000 /* a search of the audit log may be long */

struct slot {
    struct canvass *canvass;
    struct inquiry *inquiry;
};

struct canvass {
    struct call *call;
    struct onward_head head;
    json_t *unasked; /* an array of names */
    struct slot slots[AT_ONCE];
    size_t under_way, bytes;
    struct canvass_result result;

    void (*on_gathered)(struct call *call, const struct canvass_result *result);
    located *on_located; /* in place of that */
    size_t *count;
    bool is_found; /* where no other node can have a later one */
};

static void canvass_free(struct canvass *canvass) {
    for (size_t i = 0; i < AT_ONCE; i++) inquiry_cancel(&canvass->slots[i].inquiry);
    onward_head_free(&canvass->head);
    json_decref(canvass->unasked);
    json_decref(canvass->result.bodies);
    json_decref(canvass->result.silent);
    --*canvass->count;
    call_release(canvass->call);
    free(canvass);
}

/* ---- Its end ---- */

static const char *latest_holder(json_t *bodies) {
    const char *name, *holder = NULL;
    json_t *body;
    json_object_foreach(bodies, name, body) {
        if (!holder || number_at(body, "rank") > number_at(json_object_get(bodies, holder), "rank"))
            holder = name;
    }
    return holder;
}

/* What a node without a lease has is in the directory, but what one with a lease has may not be yet. Tokens
 * are not there at all. */
static void conclude_search(const struct canvass *canvass) {
    struct call *call = canvass->call;
    const struct node *node = call->api->node;
    const char *holder = latest_holder(canvass->result.bodies), *name;
    json_t *has_lease;
    if (!holder && !node->replica.is_loaded)
        return call_fail(call, node->is_closing ? &STOPPING_ERROR : &node->refusal);
    json_object_foreach(holder ? NULL : canvass->result.silent, name, has_lease) {
        if (json_is_true(has_lease) || canvass->head.note)
            return call_refuse(
                call, ENOT_SERVING,
                "the node %s has not answered, and no other has what was asked for; try again shortly", name);
    }
    canvass->on_located(call, holder);
}

static void conclude(struct canvass *canvass) {
    if (call_is_open(canvass->call) && canvass->on_located)
        conclude_search(canvass);
    else if (call_is_open(canvass->call))
        canvass->on_gathered(canvass->call, &canvass->result);
    canvass_free(canvass);
}

/* ---- Asking ---- */

static void on_answer(void *data, const struct peer_answer *answer);

static void ask_next(struct slot *slot) {
    struct canvass *canvass = slot->canvass;
    struct node *node = canvass->call->api->node;
    for (size_t left;
         !slot->inquiry && call_is_open(canvass->call) && (left = json_array_size(canvass->unasked));) {
        const struct question question = {
            json_string_value(json_array_get(canvass->unasked, left - 1)),
            canvass->head.note ? http_method(canvass->call->exchange) : "GET",
            (const char *)canvass->head.target.memory, canvass->head.headers.list,
            .patience_ms = canvass->on_located ? node->membership.lease_ms : GATHERING_MS};
        struct error err;
        if ((slot->inquiry = inquiry_start(node, &question, on_answer, slot, &err)))
            canvass->under_way++;
        else if (err.code == ENOT_SERVING && !node->is_closing)
            json_object_set(canvass->result.silent, question.peer, json_false());
        else
            call_fail(canvass->call, &err);
        json_array_remove(canvass->unasked, left - 1);
    }
}

static void take_answer(struct canvass *canvass, const struct peer_answer *answer) {
    struct call *call = canvass->call;
    const struct node *node = call->api->node;
    if (!answer->failure) {
        json_object_set(canvass->result.bodies, answer->peer, answer->body);
        canvass->is_found |= canvass->on_located && !number_at(answer->body, "rank");
    } else if (!canvass->on_located && node_is(node, answer->peer)) {
        call_reply_as(call, answer);
    } else if (!canvass->on_located || answer->status != 404) {
        json_object_set(canvass->result.silent, answer->peer,
                        json_boolean(roster_check(node, answer->peer, &(struct error){0}) == 0));
    }
    if ((canvass->bytes += answer->bytes) > MAX_GATHERED_BYTES)
        call_refuse(
            call, EMSGSIZE,
            "the nodes' answers are over %llu MiB together; ask for less, or ask one node with " NODE_HEADER,
            MAX_GATHERED_BYTES / MIB);
}

static void on_answer(void *data, const struct peer_answer *answer) {
    struct slot *slot = data;
    struct canvass *canvass = slot->canvass;
    slot->inquiry = NULL;
    canvass->under_way--;
    take_answer(canvass, answer);
    if (!canvass->is_found) ask_next(slot);
    if (!canvass->under_way || canvass->is_found || !call_is_open(canvass->call)) conclude(canvass);
}

/* Returns NULL, having answered the call. */
static struct canvass *canvass_new(struct call *call) {
    struct node *node = call->api->node;
    size_t *count = &node->canvass_counts[call->caller.owner[0] != '\0'];
    struct canvass *canvass = *count < MAX_CANVASSES ? malloc(sizeof *canvass) : NULL;
    if (!canvass) {
        call_refuse(call, EAGAIN, "too many requests are waiting for all nodes to answer; try again shortly");
        return NULL;
    }
    *canvass = (struct canvass){call_hold(call), .unasked = json_pack("[s]", node->name),
                                .result = {json_object(), json_object()}, .count = count};
    ++*count;
    const char *name;
    json_t *unused;
    json_object_foreach(replica_table(&node->replica, MEMBERS), name, unused) {
        if (!node_is(node, name)) json_array_append_new(canvass->unasked, json_string(name));
    }
    return canvass;
}

static void canvass_start(struct canvass *canvass) {
    if (!canvass->unasked || !canvass->result.bodies || !canvass->result.silent)
        call_fail(canvass->call, &NO_MEMORY);
    for (struct slot *slot = canvass->slots; slot < canvass->slots + AT_ONCE; slot++) {
        slot->canvass = canvass;
        ask_next(slot);
    }
    if (!canvass->under_way) conclude(canvass);
}

static void start_with_head(struct canvass *canvass, const char *flag) {
    onward_head_make(&canvass->head, canvass->call, json_pack("{sb sb}", flag, true, "final", true));
    canvass_start(canvass);
}

void canvass_all(struct call *call, void (*then)(struct call *call, const struct canvass_result *result)) {
    struct canvass *canvass = canvass_new(call);
    if (!canvass) return;
    canvass->on_gathered = then;
    start_with_head(canvass, "gathers");
}

void locate_by_access(struct call *call, located *then) {
    struct canvass *canvass = canvass_new(call);
    if (!canvass) return;
    canvass->on_located = then;
    start_with_head(canvass, "seeks");
}

/* A name that the latest snapshot takes may have gone to another node a moment ago. */
void locate(struct call *call, struct thing thing, located *then) {
    static const char path[] = PEER_PATH "/things?key=";
    struct node *node = call->api->node;
    const json_t *entry = holdings_look_up(node, &thing);
    int64_t rank;
    if (holdings_have(node, &thing, &rank) && !rank) return then(call, node->name);
    const char *holder = entry && !says(entry, "node", node->name) ? text_at(entry, "node") : NULL;
    bool is_contested = number_at(entry, "rank") && thing_name_if(&thing, TEMPLATE);
    if (holder && (!is_contested || roster_check(node, holder, &(struct error){0}) < 0))
        return then(call, holder);
    struct canvass *canvass = canvass_new(call);
    if (!canvass) return;
    struct buffer *target = &canvass->head.target;
    if (buffer_append(target, path, strlen(path)) < 0 || percent_encode(target, thing.key) < 0 ||
        buffer_append(target, "", 1) < 0)
        call_fail(call, &NO_MEMORY);
    canvass->on_located = then;
    canvass_start(canvass);
}
