#include "host/api/cluster/node.h"

#include "host/api/cluster/arrival.h"
#include "host/api/cluster/holdings.h"
#include "host/api/cluster/line.h"
#include "host/api/cluster/move.h"
#include "host/api/cluster/peer_address.h"
#include "host/api/cluster/roster.h"
#include "host/api/cluster/rota.h"
#include "host/api/cluster/tickets.h"
#include "host/api/router.h"
#include "host/api/state.h"
#include "host/service/budgets/ledger.h"
#include "host/store/home_file.h"
#include "protocol/base/cleanup.h"
#include <openssl/ssl.h>

#define COPIES_FOLDER "copies"
#define SNAPSHOTS_FOLDER "snapshots"
#define LOOK_MS 200
#define HURRY_MS 10
#define ROUND_MS 1000
#define STATUS_MS_A_NODE 10 /* so that etcd takes a hundred reports a second at most */
#define REST_FACTOR 20      /* so that listing its holdings takes a twentieth of its time at most */
#define WAIT_MS 1000
#define JOIN_MS 5000
#define LEAST_PATIENCE_MS 2000

static uint64_t now_ms(const struct node *node) {
    return fresh_now_ms(node->service->loop);
}

static void look_soon(void *data) {
    const struct node *node = data;
    if (!node->is_closing) alarm_set(node->alarm, 0);
}

void node_poke(struct node *node) {
    if (!node->is_poked) look_soon(node);
    node->is_poked = true;
}

/* ---- Calls that wait ---- */

struct waiter {
    struct list in_node;
    struct call *call;
    int64_t revision;
    bool needs_survey;
    uint64_t until_ms;
    call_step *then;
};

static bool is_met(struct node *node, const struct waiter *waiter) {
    bool has_records = node->refusal.code || node->is_behind ||
                       (node->replica.revision >= waiter->revision && mirror_settle(node->mirror));
    return has_records && (!waiter->needs_survey || survey_settle(&node->survey));
}

void node_await(struct call *call, int64_t revision, bool needs_survey, call_step *then) {
    struct node *node = call->api->node;
    struct waiter wish = {{0}, call, revision, needs_survey, now_ms(node) + WAIT_MS, then};
    struct waiter *waiter = node->is_closing || is_met(node, &wish) ? NULL : malloc(sizeof *waiter);
    if (!waiter) return then(call);
    *waiter = wish;
    call_hold(call);
    if (list_is_empty(&node->waiters)) alarm_set(node->alarm, HURRY_MS);
    list_append(&node->waiters, &waiter->in_node);
}

/* Once one has waited in vain, none waits until the records have caught up. */
static void review_waiters(struct node *node) {
    struct list waiters;
    list_move(&node->waiters, &waiters);
    for (struct list *link; (link = list_pop(&waiters));) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, in_node);
        node->is_behind |= now_ms(node) >= waiter->until_ms;
        if (!node->is_closing && now_ms(node) < waiter->until_ms && !is_met(node, waiter)) {
            list_append(&node->waiters, link);
            continue;
        }
        if (call_is_open(waiter->call)) waiter->then(waiter->call);
        call_release(waiter->call);
        free(waiter);
    }
}

/* ---- Its round ---- */

static void review_standing(struct node *node) {
    struct error why = {0};
    membership_check(&node->membership, &why);
    bool is_passing = why.code == EINPROGRESS || (node->announces_ms && why.code == ETIMEDOUT);
    if (!why.code && (node->noted_refusal || node->announces_ms))
        service_note(node->service, "this is the node %s, which the others reach at %s", node->name,
                     http_server_url(node->server));
    else if (why.code && !is_passing && why.code != node->noted_refusal)
        service_note(node->service, "warning: no new sandbox starts here: %s%s%s", ERROR_WORDS(&why));
    if (!is_passing) node->noted_refusal = why.code;

    node->refusal = why;
    node->service->refusal = why.code ? &node->refusal : NULL;
    if (!why.code) return;
    node->refusal.code = ENOT_SERVING;
    error_format_context(&node->refusal, "the node %s is out of touch with its cluster", node->name);
    if (!why.remedy[0]) error_format_remedy(&node->refusal, "running sandboxes go on; try again shortly");
}

static void import_usage(struct node *node) {
    json_auto_t *others = json_array();
    const char *name;
    json_t *usage;
    json_object_foreach(replica_table(&node->replica, USAGE), name, usage) {
        if (!node_is(node, name)) json_array_append(others, usage);
    }
    ledger_import_others(node->service, others);
    node->has_new_usage = false;
}

static void tell_status(struct node *node) {
    size_t count = json_object_size(replica_table(&node->replica, ALIVE));
    node->status_due_ms = now_ms(node) + MAX(STATUS_MS_A_NODE * count, LOOK_MS);
    membership_tell(&node->membership, roster_own_status(node->api), ledger_export(node->service),
                    !node->service->is_draining);
}

static void tell_holdings(struct node *node) {
    uint64_t began_ms = now_ms(node);
    json_auto_t *held = holdings_list(node);
    if (held) directory_tell(&node->directory, held, membership_leads(&node->membership));
    moves_resume(node);
    tickets_review(node);
    uint64_t rest_ms = MAX(REST_FACTOR * (now_ms(node) - began_ms), HURRY_MS);
    node->rested_ms = began_ms + rest_ms;
    node->holdings_due_ms = began_ms + MAX(rest_ms, ROUND_MS);
    node->is_poked = node->directory.is_writing && node->is_poked;
}

static void look(void *data) {
    struct node *node = data;
    review_standing(node);
    bool is_member = !node->refusal.code, is_surveyed = survey_settle(&node->survey);
    if (is_member && mirror_settle(node->mirror)) node->is_behind = false;
    if (node->has_new_usage) import_usage(node);
    if (node->survey.things && now_ms(node) >= node->status_due_ms) tell_status(node);
    if (is_member && now_ms(node) >= (node->is_poked ? node->rested_ms : node->holdings_due_ms))
        tell_holdings(node);
    rota_review(node);
    review_waiters(node);
    if (node->announces_ms && (is_member || now_ms(node) >= node->announces_ms)) {
        node->announces_ms = 0;
        api_announce(node->api);
    }
    bool hurries = !list_is_empty(&node->waiters) || (is_member && (node->is_poked || !is_surveyed));
    alarm_set(node->alarm, hurries ? HURRY_MS : LOOK_MS);
}

/* ---- What it hears ---- */

static void on_change(void *data, const char *table, const char *key, json_t *value) {
    struct node *node = data;
    directory_notice(&node->directory, table, key, value);
    mirror_notice(node->mirror, table);
    node->has_new_usage |= !table || strcmp(table, USAGE) == 0;
    if (!table || (strcmp(table, ALIVE) == 0 && !value)) lines_review(node);
    if (!table || strcmp(table, RECORDS) == 0 || strcmp(table, OFFICES) == 0) look_soon(node);
}

static void on_merged(void *data, const struct error *trouble) {
    struct node *node = data;
    if (trouble && trouble->code != node->noted_trouble)
        service_note(node->service, "warning: a file is not shared with the cluster: %s", trouble->message);
    node->noted_trouble = trouble ? trouble->code : 0;
    look_soon(node);
}

static void poke(void *data) {
    node_poke(data);
}

/* ---- Its life ---- */

static int listen_for_peers(struct node *node, struct error *err) {
    const struct api_options *options = &node->api->options;
    char address[PEER_ADDRESS_BYTES];
    struct http_server_options http = options->http;
    http.address = address;
    http.certificate = http.key = NULL;
    http.max_head_bytes += 16 * KIB; /* for what a node adds */
    http.on_request = router_take_relayed;
    if (!(http.tls = node->tls = seal_make_tls(&node->seal))) return error_no_memory(err);
    if (peer_address_choose(address, &options->node, err) < 0) return -1;
    return http_server_open(node->service->loop, &http, &node->server, err) < 0
               ? error_wrap(err, "--peer-address")
               : 0;
}

int node_open(struct api *api, struct error *err) {
    const struct node_options *options = &api->options.node;
    struct service *service = &api->service;
    const char *home = kiln_broker_home(service->broker);
    struct node *node = api->node = calloc(1, sizeof *node);
    if (!node) return error_no_memory(err);
    *node = (struct node){api,
                          service,
                          node->identity.name,
                          .max_lines = api->options.http.max_connections,
                          .replica = {&node->etcd, &node->seal, on_change, .data = node},
                          .directory = {&node->replica, node->identity.name, poke, .data = node},
                          .mirror = mirror_open(&node->replica, home, on_merged, node),
                          .alarm = alarm_open(service->loop, look, node),
                          .suspects = json_object(),
                          .placed = json_object(),
                          .moving = json_object(),
                          .arriving = json_object(),
                          .arrived = json_object(),
                          .called_off = json_object(),
                          .survey = {service, node->copies, poke, .data = node}};
    list_init(&node->waiters);
    list_init(&node->lines);
    toils_open(&node->hashing, service);
    toils_open(&node->copying, service);
    stock_open(&node->stock);
    if (!node->mirror || !node->alarm || !node->suspects || !node->placed || !node->moving ||
        !node->arriving || !node->arrived || !node->called_off)
        return error_no_memory(err);
    uint64_t patience_ms = MAX(options->lease_ms / 3, LEAST_PATIENCE_MS);
    if (etcd_open(&node->etcd, service->loop, &options->etcd, patience_ms, err) < 0 ||
        home_file_path(node->copies, home, COPIES_FOLDER, err) < 0 ||
        home_file_path(node->snapshots, home, SNAPSHOTS_FOLDER, err) < 0 ||
        identity_take(&node->identity, home, options->name, err) < 0 || arrivals_recall(node, err) < 0 ||
        seal_load(&node->seal, home, true, err) < 0 || listen_for_peers(node, err) < 0)
        return -1;
    node->membership = (struct membership){
        &node->replica, node->name,  node->identity.home_id, http_server_url(node->server), options->lease_ms,
        look_soon,      .data = node};
    return 0;
}

void node_start(struct node *node) {
    struct error err;
    node->announces_ms = now_ms(node) + JOIN_MS;
    if (replica_open(&node->replica, &err) < 0 || membership_open(&node->membership, &err) < 0)
        service_note(node->service, "warning: this node cannot join its cluster: %s", err.message);
    http_server_start(node->server);
    look(node);
}

static void on_left(void *data) {
    service_release(((struct node *)data)->service);
}

void node_close(struct node *node) {
    if (!node) return;
    node->is_closing = true;
    alarm_close(&node->alarm);
    rota_review(node);
    review_waiters(node);
    lines_review(node);
    toils_stop(&node->hashing);
    toils_stop(&node->copying);
    replica_close(&node->replica);
    mirror_close(TAKE(node->mirror));
    if (node->server) http_server_close(TAKE(node->server));
    if (!node->membership.alarm) return;
    service_hold(node->service);
    membership_close(&node->membership, on_left);
}

void node_free(struct node *node) {
    if (!node) return;
    directory_free(&node->directory);
    etcd_close(&node->etcd);
    survey_free(&node->survey);
    stock_close(&node->stock);
    SSL_CTX_free(node->tls);
    json_decref(node->suspects);
    json_decref(node->placed);
    json_decref(node->moving);
    json_decref(node->arriving);
    json_decref(node->arrived);
    json_decref(node->called_off);
    explicit_bzero(&node->seal, sizeof node->seal);
    free(node);
}
