#include "host/api/cluster/dispatch.h"

#include "host/api/access.h"
#include "host/api/cluster/canvass.h"
#include "host/api/cluster/gather.h"
#include "host/api/cluster/roster.h"
#include "host/api/cluster/rota.h"
#include "host/api/cluster/siting.h"
#include "host/api/mcp/sessions.h"
#include "host/api/mcp/tools.h"
#include "host/api/ports/name.h"
#include "host/api/state.h"
#include "host/cluster/placement.h"
#include "host/service/cron/schedule.h"

static bool may_pass_on(const struct call *call) {
    return !note_says(call, "final") && number_at(call->routing.note, "hops") < MAX_HOPS;
}

static void go_to(struct call *call, const char *peer, bool is_final) {
    if (!peer || node_is(call->api->node, peer))
        call->routing.serve(call);
    else
        relay_to(call, peer, is_final);
}

/* To that node; or if it is NULL, here, for the route's own refusal. Where it arrives it may be passed on. */
static void dispatch_to(struct call *call, const char *peer) {
    go_to(call, peer, false);
}

static void settle_on(struct call *call, const char *peer) {
    go_to(call, peer, true);
}

static void find(struct call *call, const char *kind, const char *name, located *then) {
    locate(call, thing_of(kind, call->caller.owner, name), then);
}

/* Another owner's sandbox is not found, whether or not its node is there. */
static void follow_sandbox(struct call *call, const char *id) {
    const struct thing thing = thing_of(SANDBOX, "", id);
    const json_t *entry = holdings_look_up(call->api->node, &thing);
    if (entry && call->caller.owner[0] && !says(entry, "owner", call->caller.owner))
        call->routing.serve(call);
    else
        locate(call, thing, dispatch_to);
}

/* ---- By its head ---- */

static void answer_seeker(struct call *call) {
    if (access_would_grant(call))
        call_reply(call, 200, json_object());
    else
        call_refuse(call, ENOENT, "it is not here");
}

/* Older SDKs, and signed URLs, name no sandbox. */
static bool has_only_credential(struct call *call) {
    return (http_header(call->exchange, "X-Access-Token") || http_query(call->exchange, "signature")) &&
           !access_would_grant(call);
}

static void go_by_head(struct call *call) {
    enum access access = call->route->access;
    const struct destination to = destination_of(call->api, call->exchange);
    if (note_says(call, "seeks"))
        answer_seeker(call);
    else if (may_pass_on(call) && access == FOR_VOLUME)
        locate(call, thing_of(VOLUME_ID, "", call->segments[0]), dispatch_to);
    else if (may_pass_on(call) && access == FOR_OWNER && access_has_key(call))
        follow_sandbox(call, call->segments[0]);
    else if (may_pass_on(call) && access > FOR_OWNER && to.id[0])
        follow_sandbox(call, to.id);
    else if (may_pass_on(call) && access > FOR_OWNER && has_only_credential(call))
        locate_by_access(call, settle_on);
    else
        call->routing.serve(call);
}

void dispatch_by_head(struct call *call, call_step *serve) {
    struct routing *routing = &call->routing;
    if (!call->api->node) return serve(call);
    if (!routing->note && !(routing->note = json_object())) return call_fail(call, &NO_MEMORY);
    routing->serve = serve;
    if (call->route->access == FOR_ALL || call->route->access == FOR_NODES)
        serve(call);
    else
        node_await(call, number_at(routing->note, "revision"), false, go_by_head);
}

/* ---- Volumes and templates ---- */

static void go_by_seed(struct call *call, const char *name, struct need need) {
    need.seed = placement_seed(call->caller.owner, name);
    need.is_steady = true;
    settle_on(call, roster_choose(call->api->node, &need));
}

/* An owner's are kept together, so that a sandbox can have several, and one template be built on another. */
static void on_home(struct call *call, const char *home) {
    if (home && roster_is_ready(call->api->node, home))
        settle_on(call, home);
    else
        go_by_seed(call, "", (struct need){0});
}

/* A name that is taken is refused, or used again, where it is. */
static void on_namesake(struct call *call, const char *holder) {
    const char *wanted = http_header(call->exchange, NODE_HEADER);
    if (holder || wanted)
        settle_on(call, OR_DEFAULT(holder, wanted));
    else
        find(call, HOME, "", on_home);
}

static const char *name_in(const struct call *call) {
    static const char *const members[] = {"target", "name", "alias"};
    const char *name = OR_DEFAULT(call->segments[0], "");
    for (size_t i = 0; i < COUNT_OF(members) && !name[0]; i++) name = text_at(call->body, members[i]);
    return name;
}

/* What is nobody's template may be some node's image. */
static void on_template(struct call *call, const char *holder) {
    settle_on(call, holder ?: roster_find_image(call->api->node, kiln_image_name(name_in(call))));
}

/* ---- Schedules ---- */

static void go_to_leader(struct call *call) {
    const char *leader = roster_leader(call->api->node);
    json_object_set(call->routing.note, "shares", json_true());
    if (leader)
        settle_on(call, leader);
    else
        call_fail(call, &NO_TIMETABLE);
}

static void follow_schedule(struct call *call, located *then) {
    if (rota_has(call->api->node, call->caller.owner, name_in(call)))
        go_to_leader(call);
    else
        find(call, SCHEDULE, name_in(call), then);
}

/* One whose sandboxes need what only some nodes have stays with such a node. */
static void on_schedules_namesake(struct call *call, const char *holder) {
    struct node *node = call->api->node;
    const json_t *sandbox = json_object_get(call->body, "sandbox");
    const char *template = siting_template(sandbox), *image = kiln_image_name(template);
    const char *wanted = http_header(call->exchange, NODE_HEADER);
    struct thing volume, built = thing_of(TEMPLATE, call->caller.owner, template);
    if (holder || wanted)
        settle_on(call, OR_DEFAULT(holder, wanted));
    else if (siting_volume(sandbox, 0, call->caller.owner, &volume))
        locate(call, volume, settle_on);
    else if (siting_needs_host(sandbox))
        call->routing.serve(call);
    else if (holdings_look_up(node, &built) || !roster_find_image(node, image))
        locate(call, built, settle_on);
    else if (!roster_all_have_image(node, image))
        settle_on(call, roster_find_image(node, image));
    else
        go_to_leader(call);
}

/* ---- MCP. A session makes its sandboxes where it is, so it begins where their template is. ---- */

static void begin_session(struct call *call, const char *holder) {
    struct node *node = call->api->node;
    const char *template = OR_DEFAULT(call_query(call, "template"), SESSION_TEMPLATE),
               *name = call_query(call, "session");
    const struct thing built = thing_of(TEMPLATE, call->caller.owner, template);
    struct need need = siting_need(NULL, kiln_image_name(template));
    need.needs_image = true;
    if (holder)
        settle_on(call, holder);
    else if (holdings_look_up(node, &built))
        locate(call, built, settle_on);
    else if (name)
        go_by_seed(call, name, need);
    else
        settle_on(call, roster_choose(node, &need));
}

/* Returns false if the URL and the headers say nothing of where it is. */
static bool follow_session(struct call *call) {
    const char *sandbox = call_query(call, "sandbox"), *name = call_query(call, "session");
    const char *client = http_header(call->exchange, SESSION_HEADER);
    if (sandbox)
        follow_sandbox(call, sandbox);
    else if (name || client)
        find(call, SESSION, OR_DEFAULT(name, client), name ? begin_session : settle_on);
    return sandbox || name || client;
}

void dispatch_visit(struct call *call, call_step *serve) {
    if (!call->api->node || !may_pass_on(call) || !call->buffer.len) return serve(call);
    call->routing.serve = serve;
    if (follow_session(call)) return;
    struct bytes text = buffer_bytes(&call->buffer);
    json_auto_t *message = json_loadb((const char *)text.data, text.len, JSON_ALLOW_NUL, NULL);
    const char *handle = text_at(json_object_get(json_object_get(message, "params"), "arguments"), HANDLE);
    if (handle[0])
        follow_sandbox(call, handle);
    else if (says(message, "method", "initialize") || says(message, "method", "tools/call"))
        begin_session(call, NULL);
    else
        serve(call);
}

/* ---- By its route's locus ---- */

static void go_by_locus(struct call *call) {
    switch (call->route->locus) {
    case AT_VOLUME: return locate(call, thing_of(VOLUME_ID, "", call->segments[0]), settle_on);
    case AT_TEMPLATE: return find(call, TEMPLATE, name_in(call), on_template);
    case AT_SCHEDULE: return follow_schedule(call, settle_on);
    case AT_SESSION: return follow_session(call) ? (void)0 : call->routing.serve(call);
    case AT_NODE_IN_PATH: return settle_on(call, call->segments[0]);
    case AT_NODE_IN_QUERY: return settle_on(call, http_query(call->exchange, "node"));
    case NEW_VOLUME: return find(call, VOLUME, name_in(call), on_namesake);
    case NEW_TEMPLATE: return find(call, TEMPLATE, name_in(call), on_namesake);
    case NEW_SCHEDULE: return follow_schedule(call, on_schedules_namesake);
    case ANYWHERE: return call->routing.serve(call);
    default: return gather(call);
    }
}

/* What a call makes on its last node, the others are soon told of. */
void dispatch_forget(struct call *call) {
    struct node *node = call->api->node;
    const struct route *route = call->route;
    if (node && route && route->method && route->access <= FOR_OWNER && strcmp(route->method, "GET") != 0)
        node_poke(node);
    if (node) siting_forget(call);
    json_decref(call->routing.note);
    free(call->routing.silent);
}

void dispatch_by_locus(struct call *call, call_step *serve) {
    const struct route *route = call->route;
    if (!call->api->node) return serve(call);
    call->routing.serve = serve;
    const char *wanted = route->access == FOR_KEYS ? http_header(call->exchange, NODE_HEADER) : NULL;
    if (route->locus == NEW_SANDBOX)
        siting_start(call);
    else if (!may_pass_on(call))
        serve(call);
    else if (wanted && (route->locus == ANYWHERE || route->locus >= ALL_LISTS))
        settle_on(call, wanted);
    else
        go_by_locus(call);
}
