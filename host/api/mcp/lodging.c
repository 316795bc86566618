/* Leads a visit to its sandbox. */
#include "host/api/mcp/visit.h"
#include "host/api/state.h"
#include "host/service/lifecycle.h"
#include <inttypes.h>
#include <string.h>

#define NEW_HANDLE_WORDS "To start a new one, leave \"" HANDLE "\" out"

static const char *owner_of(const struct visit *visit) {
    return visit->call->caller.owner;
}

static struct order *order_of(struct visit *visit, void (*on_done)(struct order *, const struct error *)) {
    visit->order = (struct order){on_done, .actor = visit->call->caller.name};
    return &visit->order;
}

void visit_word_refusal(struct visit *visit, const struct error *cause) {
    static const char *const advice[] = {
        [BY_SESSION] = "The next call starts a new one",
        [BY_URL] = "This connection is tied to that sandbox, so tell the user",
        [BY_HANDLE] = NEW_HANDLE_WORDS,
    };
    const struct tenant *tenant = visit->call->tenant;
    if (tenant && tenant->state != TENANT_ENDED)
        answer_fail_with(&visit->chore.answer, cause->message, cause->remedy);
    else
        answer_fail(&visit->chore.answer, LOST_WORDS ". %s",
                    tenant ? OR_DEFAULT(tenant->why, "it has ended") : "there is none with that id",
                    advice[visit->address.kind]);
}

static void refuse(struct visit *visit, const struct error *cause) {
    visit_word_refusal(visit, cause);
    chore_finish(&visit->chore);
}

/* ---- Entering a tenant ---- */

static uint64_t lifetime_ms_for(const struct visit *visit) {
    uint64_t most_ms = OR_DEFAULT(visit->call->service->terms->max_lifetime_ms, LONGEST_TIME_MS);
    return MIN(visit->address.idle_ms + chore_timeout_ms(&visit->chore), most_ms);
}

static void on_extended(struct order *order, const struct error *failure) {
    struct visit *visit = CONTAINER_OF(order, struct visit, order);
    const struct tenant *tenant = visit->call->tenant;
    struct error err;
    if (failure || tenant_check(tenant, &err) < 0 || service_check_load(tenant->service, &err) < 0)
        refuse(visit, OR_DEFAULT(failure, &err));
    else
        chore_start(&visit->chore, tenant->sandbox, tenant->wishes.soft_timeout_ms);
}

static void on_awake(struct order *order, const struct error *failure) {
    struct visit *visit = CONTAINER_OF(order, struct visit, order);
    if (failure) {
        refuse(visit, failure);
        return;
    }
    order = order_of(visit, on_extended);
    order->lifetime_ms = lifetime_ms_for(visit);
    order->only_extends = true;
    order_connect(visit->call->tenant, order);
}

static void on_killed(struct order *order, const struct error *failure) {
    struct visit *visit = CONTAINER_OF(order, struct visit, order);
    if (failure)
        answer_fail_with(&visit->chore.answer, failure->message, failure->remedy);
    else
        answer_note(&visit->chore.answer, "the sandbox %s is closed", visit->call->tenant->id);
    chore_finish(&visit->chore);
}

static void enter(struct visit *visit, struct tenant *tenant) {
    if (!tenant) {
        refuse(visit, NULL);
        return;
    }
    struct error err;
    visit->call->tenant = tenant_hold(tenant);
    if (tenant_check_at_hand(tenant, &err) < 0)
        refuse(visit, &err);
    else if (visit->chore.tool->ends_sandbox)
        order_kill(tenant, order_of(visit, on_killed));
    else
        order_wake(tenant, order_of(visit, on_awake));
}

const struct tool tool_close_sandbox = {
    "close_sandbox",
    "Close a sandbox",
    "End a sandbox that is no longer needed, with its files and variables. One that is left unused ends by "
    "itself, by default after 30 minutes.",
    (const struct parameter[]){{HANDLE, "The sandbox, as an earlier reply named it.", .is_required = true},
                               {0}},
    .ends_sandbox = true,
};

/* ---- Making one ---- */

static void enter_new(struct visit *visit, struct tenant *tenant, const struct error *failure) {
    if (!failure) {
        enter(visit, tenant);
        return;
    }
    answer_fail_with(&visit->chore.answer, failure->message, failure->remedy);
    answer_note(&visit->chore.answer, NO_SANDBOX_WORDS);
    chore_finish(&visit->chore);
}

static void create(struct visit *visit, const char *mark,
                   void (*then)(struct order *, const struct error *)) {
    json_auto_t *metadata = json_pack("{ss}", SESSION_MARK, mark);
    struct wishes wishes = {.lifetime_ms = lifetime_ms_for(visit), .metadata = metadata, .is_private = true};
    memcpy(wishes.template, visit->address.template, sizeof wishes.template);
    order_create(visit->call->service, owner_of(visit), &wishes, order_of(visit, then));
}

static void on_created_for_handle(struct order *order, const struct error *failure) {
    struct visit *visit = CONTAINER_OF(order, struct visit, order);
    visit->is_first = !failure;
    if (!failure)
        answer_note(&visit->chore.answer,
                    "this call ran in a new sandbox. To keep its files and variables, give \"" HANDLE
                    "\": \"%s\" in each later call. It ends after %" PRIu64 " s without one",
                    order->tenant->id, visit->address.idle_ms / 1000);
    enter_new(visit, order->tenant, failure);
}

/* A model gets no sandbox of its key's but those that were made for models. */
static void lodge_by_handle(struct visit *visit) {
    const char *id = chore_text(&visit->chore, HANDLE);
    if ((!id || !id[0]) && !visit->chore.tool->ends_sandbox) {
        create(visit, "", on_created_for_handle);
        return;
    }
    struct tenant *tenant = tenant_find_owned(visit->call->service, owner_of(visit), id);
    enter(visit, tenant && json_object_get(tenant->wishes.metadata, SESSION_MARK) ? tenant : NULL);
}

/* ---- Sessions. Of the calls that find no sandbox, the first makes one, and the others wait for it. ---- */

static struct visit *find_creator(struct api *api, const char *owner, const char *session) {
    LIST_EACH (struct visit, visit, &api->mcp.visits, in_mcp)
        if (visit->is_creating && strcmp(visit->address.name, session) == 0 &&
            strcmp(owner_of(visit), owner) == 0)
            return visit;
    return NULL;
}

void session_abandon_creation(struct api *api, const char *owner, const char *session) {
    struct visit *creator = find_creator(api, owner, session);
    if (!creator) return;
    creator->is_creating = false;
    order_withdraw(&creator->order);
}

static int give_to_session(struct visit *creator, struct tenant *tenant, struct error *err) {
    if (!creator->is_creating)
        error_format(err, ECANCELED, "the session has ended");
    else if (session_set(creator->call->api, owner_of(creator), creator->address.name, tenant->id, err) == 0)
        return 0;
    lifecycle_end(tenant, KILN_CANCELLED, "its session ended before it was ready");
    return -1;
}

static void on_created_for_session(struct order *order, const struct error *failure) {
    struct visit *creator = CONTAINER_OF(order, struct visit, order);
    struct tenant *tenant = order->tenant;
    struct error err;
    if (!failure && give_to_session(creator, tenant, &err) < 0) failure = &err;
    creator->is_creating = false;

    struct list line;
    list_move(&creator->line, &line);
    for (struct list *node; (node = list_pop(&line));) {
        struct visit *visit = CONTAINER_OF(node, struct visit, in_line);
        if (!failure && visit->has_lost_sandbox) answer_note(&visit->chore.answer, FRESH_WORDS);
        enter_new(visit, tenant, failure);
    }
}

static void lodge_by_session(struct visit *visit) {
    struct call *call = visit->call;
    const char *session = visit->address.name;
    const char *id = OR_DEFAULT(session_find(call->api, owner_of(visit), session), "");
    struct tenant *tenant = tenant_find_owned(call->service, owner_of(visit), id);
    struct visit *creator = find_creator(call->api, owner_of(visit), session);
    visit->has_lost_sandbox = id[0];
    if (creator) {
        list_append(&creator->line, &visit->in_line);
    } else if (tenant && tenant->state != TENANT_ENDED) {
        enter(visit, tenant);
    } else {
        visit->is_creating = true;
        list_init(&visit->line);
        list_append(&visit->line, &visit->in_line);
        create(visit, session, on_created_for_session);
    }
}

void visit_lodge(struct visit *visit) {
    if (visit->address.kind == BY_SESSION)
        lodge_by_session(visit);
    else if (visit->address.kind == BY_HANDLE)
        lodge_by_handle(visit);
    else
        enter(visit, tenant_find_owned(visit->call->service, owner_of(visit), visit->address.name));
}
