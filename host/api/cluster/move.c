#include "host/api/cluster/move.h"

#include "host/api/cluster/line.h"
#include "host/api/cluster/roster.h"
#include "host/api/cluster/siting.h"
#include "host/api/state.h"
#include "host/service/lifecycle.h"
#include "protocol/base/cleanup.h"

#define MAX_TRIES 8

struct move {
    struct node *node;
    struct tenant *tenant; /* held */
    int64_t paused_ms;
    json_t *files, *tried;
    char peer[NODE_NAME_BYTES + 1];
    struct error last; /* why the last node did not take it */
    move_done *done;
    void *data;
};

static void conclude(void *data, const struct error *failure) {
    AUTO_FREE struct move *move = data;
    json_object_del(move->node->moving, move->tenant->id);
    if (move->done) move->done(move->data, move->tenant->id, failure ? NULL : move->peer, failure);
    json_decref(move->files);
    json_decref(move->tried);
    tenant_release(move->tenant);
}

static void ask(struct move *move, const char *target, json_t *sandbox, answered *then) {
    json_auto_t *body =
        json_pack("{ss sO* sO so*}", "node", move->node->name, "move",
                  json_object_get(move->tenant->move, "id"), "files", move->files, "sandbox", sandbox);
    struct error err = NO_MEMORY;
    if (!body || !inquiry_start(move->node, &(struct question){move->peer, "POST", target, .body = body},
                                then, move, &err))
        then(move, &(struct peer_answer){move->peer, .failure = &err});
}

/* ---- Handing it over ---- */

static void try_another(struct move *move);

static void on_kept(void *data, json_t *result, const struct error *failure) {
    (void)result, (void)failure;
    struct move *move = data;
    if (move->done)
        try_another(move);
    else
        conclude(move, &move->last);
}

static void keep(struct move *move, const struct error *why) {
    move->last = *why;
    json_decref(TAKE(move->tenant->move));
    if (move->tenant->state == TENANT_ENDED) return conclude(move, &move->last);
    tenant_store(move->tenant, on_kept, move);
}

/* A node that has been removed will never say. */
static void on_arrived(void *data, const struct peer_answer *answer) {
    struct move *move = data;
    if (!answer->failure && move->tenant->state != TENANT_ENDED) {
        session_let_go(move->node->api, move->tenant);
        lifecycle_hand_over(move->tenant, move->peer, conclude, move);
        node_poke(move->node);
    } else if (!answer->failure) {
        conclude(move, NULL);
    } else if (answer->status == 409 || answer->status == 501 || answer->failure->code == ENOENT) {
        keep(move, answer->failure);
    } else {
        struct error why = *answer->failure;
        error_format_remedy(&why, "it goes there as soon as that node answers");
        conclude(move, &why);
    }
}

static void on_bound(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct move *move = data;
    if (failure) return keep(move, failure);
    json_t *document = tenant_document(move->tenant);
    json_object_del(document, "move");
    if (document)
        ask(move, PEER_PATH "/arrivals", document, on_arrived);
    else
        conclude(move, &NO_MEMORY);
}

/* ---- Copying it ---- */

static int check_movable(const struct tenant *tenant, struct error *err) {
    if (tenant->state != TENANT_PAUSED || tenant->order || tenant->sandbox)
        return error_set(err, EBUSY, "it is not paused");
    if (tenant->is_halted) return error_set(err, EBUSY, "it cannot be saved, and so only stands still");
    return tenant->mounts[0].volume ? error_set(err, EBUSY, "it has a volume") : 0;
}

static void on_copied(void *data, const struct peer_answer *answer) {
    struct move *move = data;
    struct tenant *tenant = move->tenant;
    char id[TICKET_BYTES + 1];
    if (answer->failure) {
        move->last = *answer->failure;
        try_another(move);
    } else if (check_movable(tenant, &move->last) < 0 || tenant->ends_ms != move->paused_ms) {
        conclude(move, &(struct error){EBUSY, "it has been used meanwhile", ""});
    } else if (random_text(id, sizeof id, &move->last) == 0 &&
               (tenant->move = json_pack("{ss sO ss}", "node", move->peer, "files", move->files, "id", id))) {
        tenant_store(tenant, on_bound, move);
    } else {
        conclude(move, &NO_MEMORY);
    }
}

static void try_another(struct move *move) {
    struct node *node = move->node;
    const struct tenant *tenant = move->tenant;
    struct need need = siting_need(NULL, NULL);
    need.room = tenant_room(tenant, 1);
    need.backend = tenant->has_memory ? node->api->options.backend : NULL;
    need.excluded = move->tried;
    const char *peer =
        json_object_size(move->tried) > MAX_TRIES || node->is_closing ? NULL : roster_choose(node, &need);
    if (!peer || json_object_set(move->tried, peer, json_true()) < 0) return conclude(move, &move->last);
    snprintf(move->peer, sizeof move->peer, "%s", peer);
    ask(move, PEER_PATH "/copies", NULL, on_copied);
}

static void on_described(void *data, json_t *files, const struct error *failure) {
    struct move *move = data;
    move->files = json_incref(files);
    if (failure)
        conclude(move, failure);
    else
        try_another(move);
}

static int check_idle(const struct node *node, const struct tenant *tenant, struct error *err) {
    if (json_object_get(node->moving, tenant->id))
        return error_set(err, EBUSY, "it is on its way to another node");
    return check_movable(tenant, err);
}

void move_start(struct node *node, struct tenant *tenant, move_done *done, void *data) {
    struct error err = NO_MEMORY;
    struct move *move = check_idle(node, tenant, &err) == 0 ? malloc(sizeof *move) : NULL;
    if (!move) return done ? done(data, tenant->id, NULL, &err) : (void)0;
    *move = (struct move){node,
                          tenant_hold(tenant),
                          tenant->ends_ms,
                          json_incref(json_object_get(tenant->move, "files")),
                          json_pack("{sb}", node->name, true),
                          .last = {EBUSY, "no other node is ready, and has the same back end", ""},
                          done,
                          data};
    json_object_set(node->moving, tenant->id, json_true());
    snprintf(move->peer, sizeof move->peer, "%s", text_at(tenant->move, "node"));
    if (tenant->move)
        on_bound(move, NULL, NULL);
    else
        stock_describe(&node->stock, &node->hashing, node->snapshots, tenant->id, on_described, move);
}

void moves_resume(struct node *node) {
    LIST_EACH (struct tenant, tenant, &node->service->tenants, in_service)
        if (tenant->move) move_start(node, tenant, NULL, NULL);
}
