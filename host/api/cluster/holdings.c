#include "host/api/cluster/holdings.h"

#include "host/api/cluster/node.h"
#include "host/api/state.h"
#include "host/service/builds/catalogue.h"
#include "host/service/cron/schedule.h"
#include "host/service/keepsakes.h"
#include "protocol/base/text.h"

struct thing thing_of(const char *kind, const char *owner, const char *name) {
    struct thing thing;
    snprintf(thing.key, sizeof thing.key, "%s/%s/%s", kind, owner, name);
    return thing;
}

const char *thing_name_if(const struct thing *thing, const char *kind) {
    size_t len = strlen(kind);
    const char *slash = text_starts_with(thing->key, kind) && thing->key[len] == '/'
                            ? strchr(thing->key + len + 1, '/')
                            : NULL;
    return slash ? slash + 1 : NULL;
}

static void owner_of(const struct thing *thing, char owner[static KEY_NAME_BYTES + 1]) {
    const char *slash = strchr(thing->key, '/'), *start = slash ? slash + 1 : "";
    snprintf(owner, KEY_NAME_BYTES + 1, "%.*s", (int)strcspn(start, "/"), start);
}

/* ---- All of them ---- */

struct listing {
    json_t *held, *plain; /* the latter is the entry of most */
    const char *node;
    bool has_failed;
};

/* Takes the entry, which is NULL for the plain one. */
static void add(struct listing *listing, struct thing thing, json_t *entry) {
    listing->has_failed |=
        json_object_set_new(listing->held, thing.key, entry ?: json_incref(listing->plain)) < 0;
}

/* With enough to list it by while its node is silent. */
static void add_tenant(struct listing *listing, const struct tenant *tenant) {
    const struct wishes *wishes = &tenant->wishes;
    const char *session = text_at(wishes->metadata, SESSION_MARK);
    add(listing, thing_of(SANDBOX, "", tenant->id),
        json_pack("{ss sI ss ss sI sI sI}", "node", listing->node, "rank", (json_int_t)tenant->moves, "owner",
                  tenant->owner, "template", wishes->template, "started_ms", (json_int_t)tenant->started_ms,
                  "cpus", (json_int_t)wishes->cpus, "memory_bytes", (json_int_t)wishes->memory_bytes));
    if (session_name_is_valid(session)) add(listing, thing_of(SESSION, tenant->owner, session), NULL);
}

static void add_keepsake(struct listing *listing, const json_t *keepsake) {
    const char *owner = text_at(keepsake, "owner"), *name = text_at(keepsake, "name");
    add(listing, thing_of(TEMPLATE, owner, text_at(keepsake, "id")), NULL);
    if (name[0])
        add(listing, thing_of(TEMPLATE, owner, name),
            json_pack("{ss sI}", "node", listing->node, "rank", number_at(keepsake, "created_ms")));
}

static void add_templates(struct listing *listing, const char *owner, json_t *templates) {
    const char *id;
    json_t *template;
    json_object_foreach(templates, id, template) {
        add(listing, thing_of(TEMPLATE, owner, id), NULL);
        add(listing, thing_of(TEMPLATE, owner, text_at(template, "name")), NULL);
        add(listing, thing_of(HOME, owner, ""), NULL);
    }
}

json_t *holdings_list(const struct node *node) {
    struct service *service = node->service;
    json_auto_t *held = json_object(), *plain = json_pack("{ss}", "node", node->name);
    struct listing listing = {held, plain, node->name, false};
    const char *key;
    json_t *value;
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service)
        if (tenant->started_ms && tenant->state != TENANT_ENDED) add_tenant(&listing, tenant);
    json_object_foreach(service->keepsakes, key, value) add_keepsake(&listing, value);
    json_object_foreach(service->yard->templates, key, value) add_templates(&listing, key, value);
    json_object_foreach(node->survey.things, key, value) listing.has_failed |=
        json_object_set(held, key, plain) < 0;
    if (node->api->timetable) {
        LIST_EACH (struct schedule, schedule, &node->api->timetable->schedules, in_timetable)
            add(&listing,
                thing_of(SCHEDULE, text_at(schedule->diary, "owner"), text_at(schedule->diary, "name")),
                NULL);
    }
    return listing.has_failed ? NULL : json_incref(held);
}

/* ---- One ---- */

static bool has_template(struct service *service, const char *owner, const char *name, int64_t *rank) {
    const json_t *keepsake = keepsake_find(service, owner, name);
    *rank =
        keepsake && !text_starts_with(name, text_at(keepsake, "id")) ? number_at(keepsake, "created_ms") : 0;
    return keepsake || template_find(service->yard, owner, name);
}

bool holdings_have(struct node *node, const struct thing *thing, int64_t *rank) {
    struct api *api = node->api;
    char owner[KEY_NAME_BYTES + 1];
    const char *name;
    owner_of(thing, owner);
    *rank = 0;
    if ((name = thing_name_if(thing, SANDBOX))) return tenant_find(node->service, name);
    if ((name = thing_name_if(thing, TEMPLATE))) return has_template(node->service, owner, name, rank);
    if ((name = thing_name_if(thing, SESSION))) return session_find(api, owner, name);
    if ((name = thing_name_if(thing, SCHEDULE)))
        return api_find_schedule(api, owner, name, &(struct error){0});
    return json_object_get(node->survey.things, thing->key) ||
           (thing_name_if(thing, HOME) &&
            json_object_size(json_object_get(node->service->yard->templates, owner)));
}

static const json_t *entry_of(const struct node *node, const struct thing *thing) {
    return directory_find(&node->directory, thing->key) ? replica_get(&node->replica, THINGS, thing->key)
                                                        : NULL;
}

/* A snapshot may be asked for with the default tag, and a template with any, in any case. */
const json_t *holdings_look_up(const struct node *node, const struct thing *thing) {
    const json_t *entry = entry_of(node, thing);
    const char *name = thing_name_if(thing, TEMPLATE);
    if (entry || !name) return entry;
    struct thing other = *thing;
    char *other_name = other.key + (name - thing->key), *tag = strrchr(other_name, ':');
    struct title title;
    if (tag && strcmp(tag + 1, DEFAULT_TAG) == 0) *tag = '\0';
    if ((entry = entry_of(node, &other)) || title_parse(&title, name, &(struct error){0}) < 0) return entry;
    snprintf(other_name, sizeof other.key - (size_t)(other_name - other.key), "%s", title.name);
    return entry_of(node, &other);
}
