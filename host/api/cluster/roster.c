#include "host/api/cluster/roster.h"

#include "host/api/state.h"
#include "host/cluster/placement.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"

#define READY "ready"
#define REFUSAL_MS 500

/* ---- Its own status ---- */

static json_t *list_warm(const struct service *service) {
    json_t *warm = json_object();
    for (size_t i = 0; i < service->terms->template_count; i++)
        if (service->templates[i].status.ready)
            json_object_set(warm, service->templates[i].options.image, json_true());
    return warm;
}

static const char *own_state(const struct service *service) {
    return service->is_draining                                                ? "draining"
           : admission_check_disk(&service->admission, &(struct error){0}) < 0 ? "full"
                                                                               : READY;
}

/* All but what takes long to count. */
static json_t *own_figures(struct api *api) {
    const struct service *service = &api->service;
    const struct survey *survey = api->node ? &api->node->survey : NULL;
    return json_pack(
        "{ss ss ss? sI so so so so sO* sO*}", "state", own_state(service), "version", KILN_VERSION, "backend",
        api->options.backend, "cpus", (json_int_t)uv_available_parallelism(), "queued",
        value_of_count(service->admission.waiting), "capacity", value_of_room(service->admission.capacity),
        "used", value_of_room(service->admission.used), "warm", list_warm(service), "images",
        survey ? survey->images : NULL, "copies", survey ? survey->copies : NULL);
}

json_t *roster_own_status(struct api *api) {
    json_int_t counts[TENANT_ENDED + 1] = {0};
    LIST_EACH (struct tenant, tenant, &api->service.tenants, in_service) counts[tenant->state]++;
    json_t *status = own_figures(api);
    json_object_update_new(
        status, json_pack("{sI sI}", "running", counts[TENANT_RUNNING], "paused", counts[TENANT_PAUSED]));
    return status;
}

/* ---- The others ---- */

static const json_t *status_of(const struct node *node, const char *name) {
    return replica_get(&node->replica, ALIVE, name);
}

const char *roster_address(const struct node *node, const char *name) {
    return node_is(node, name) ? node->membership.address
                               : text_at(replica_get(&node->replica, MEMBERS, name), "address");
}

int roster_check(const struct node *node, const char *name, struct error *err) {
    if (node->is_closing) return ERROR_RESULT(*err = STOPPING_ERROR);
    if (node_is(node, name) || status_of(node, name)) return 0;
    if (!node->replica.is_loaded) return ERROR_RESULT(*err = node->refusal);
    if (!replica_get(&node->replica, MEMBERS, name)) {
        error_format(err, ENOENT, "there is no node called \"%.100s\"", name);
        return error_remedy(err, "`kiln node ls` lists them");
    }
    error_format(err, ENOT_SERVING, "the node %s is unreachable", name);
    return error_remedy(err, "what it has comes back when it does");
}

const char *roster_leader(const struct node *node) {
    return json_string_value(json_object_get(replica_get(&node->replica, OFFICES, LEADER), "node"));
}

bool roster_is_ready(const struct node *node, const char *name) {
    return node_is(node, name) ? strcmp(own_state(node->service), READY) == 0
                               : says(status_of(node, name), "state", READY);
}

static bool lists(const json_t *status, const char *list, const char *name) {
    return name && json_object_get(json_object_get(status, list), name);
}

bool roster_has_image(const struct node *node, const char *name, const char *image) {
    return node_is(node, name) ? json_object_get(node->survey.images, image) != NULL
                               : lists(status_of(node, name), "images", image);
}

void roster_suspect(struct node *node, const char *name, bool has_refused) {
    uint64_t until_ms = uv_now(node->service->loop) + (has_refused ? REFUSAL_MS : node->membership.lease_ms);
    if (!node_is(node, name))
        json_object_set_new(node->suspects, name,
                            json_pack("{sI ss}", "until_ms", (json_int_t)until_ms, "lease",
                                      text_at(status_of(node, name), "lease")));
}

/* One that has a new lease has come back. */
static bool is_suspect(const struct node *node, const char *name, const json_t *status) {
    const json_t *suspicion = json_object_get(node->suspects, name);
    return (uint64_t)number_at(suspicion, "until_ms") > uv_now(node->service->loop) &&
           says(suspicion, "lease", text_at(status, "lease"));
}

bool roster_all_have_image(const struct node *node, const char *image) {
    const char *name;
    json_t *status;
    json_object_foreach(replica_table(&node->replica, ALIVE), name, status) {
        if (!lists(status, "images", image)) return false;
    }
    return true;
}

const char *roster_find_image(const struct node *node, const char *image) {
    const char *name;
    json_t *status;
    if (roster_has_image(node, node->name, image)) return node->name;
    json_object_foreach(replica_table(&node->replica, ALIVE), name, status) {
        if (lists(status, "images", image) && !is_suspect(node, name, status)) return name;
    }
    return NULL;
}

/* ---- Describing ---- */

static json_t *describe(const char *name, const json_t *status, const char *address, bool leads) {
    static const char *const figures[] = {"version", "backend", "cpus",     "running",
                                          "paused",  "queued",  "capacity", "used"};
    json_t *shown =
        json_pack("{ss ss ss? sb}", "name", name, "state", status ? text_at(status, "state") : "unreachable",
                  "address", address, "leader", leads);
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        json_object_set(shown, figures[i], json_object_get(status, figures[i]) ?: json_null());
    return shown;
}

static int compare_names(const void *one, const void *other) {
    return strverscmp(*(const char *const *)one, *(const char *const *)other);
}

json_t *roster_describe(struct api *api) {
    const struct node *node = api->node;
    json_auto_t *own = roster_own_status(api);
    char host[HOST_NAME_MAX + 1] = "";
    if (!node)
        return gethostname(host, sizeof host) < 0 ? NULL : json_pack("[o]", describe(host, own, NULL, true));

    if (node->refusal.code) json_object_set_new(own, "state", json_string("detached"));
    json_auto_t *members = json_pack("{sn}", node->name);
    json_object_update(members, replica_table(&node->replica, MEMBERS));
    AUTO_FREE const char **names = texts_borrow(members);
    json_t *nodes = names ? json_array() : NULL;
    if (nodes) qsort(names, json_object_size(members), sizeof *names, compare_names);
    for (const char **name = names; nodes && *name; name++)
        json_array_append_new(nodes, describe(*name, node_is(node, *name) ? own : status_of(node, *name),
                                              roster_address(node, *name),
                                              strcmp(*name, roster_leader(node) ?: "") == 0));
    return nodes;
}

/* ---- Choosing ---- */

void roster_count_placed(struct node *node, const char *name, int change) {
    int64_t count = number_at(node->placed, name) + change;
    if (count > 0)
        json_object_set_new(node->placed, name, json_integer(count));
    else
        json_object_del(node->placed, name);
}

static double amount_with(const json_t *status, const char *resource, uint64_t more) {
    return (double)number_at(json_object_get(status, "used"), resource) + (double)more;
}

static double share_with(const json_t *status, const char *resource, uint64_t more) {
    return amount_with(status, resource, more) /
           (double)MAX(number_at(json_object_get(status, "capacity"), resource), 1);
}

static struct candidate weigh(const struct node *node, const char *name, const json_t *status,
                              const struct need *need) {
    uint64_t count = 1 + (uint64_t)number_at(node->placed, name) + (uint64_t)number_at(status, "queued");
    const struct room *room = &need->room;
    double load = MAX(MAX(share_with(status, "sandboxes", count * room->sandboxes),
                          share_with(status, "cpus", count * room->cpus)),
                      MAX(share_with(status, "memory_bytes", count * room->memory_bytes),
                          share_with(status, "disk_bytes", count * room->disk_bytes)));
    return (struct candidate){
        name, load, amount_with(status, "cpus", count * room->cpus) > (double)number_at(status, "cpus"),
        lists(status, "warm", need->image),
        lists(status, "images", need->image) || lists(status, "copies", need->copy) ||
            (need->source && strcmp(need->source, name) == 0)};
}

static bool is_fit(const struct node *node, const char *name, const json_t *status, const struct need *need) {
    return says(status, "state", READY) && !is_suspect(node, name, status) &&
           !json_object_get(need->excluded, name) &&
           (!need->needs_image || lists(status, "images", need->image)) &&
           (!need->backend || says(status, "backend", need->backend));
}

const char *roster_choose(struct node *node, const struct need *need) {
    json_t *alive = replica_table(&node->replica, ALIVE), *told;
    json_auto_t *own = own_figures(node->api);
    AUTO_FREE struct candidate *candidates = calloc(json_object_size(alive) + 1, sizeof *candidates);
    size_t count = 0;
    const char *name;
    json_object_foreach(candidates ? alive : NULL, name, told) {
        const json_t *status = node_is(node, name) ? own : told;
        if (need->takes_any || is_fit(node, name, status, need))
            candidates[count++] = weigh(node, name, status, need);
    }
    if (count == 0) return NULL;
    size_t listed = placement_shortlist(candidates, count, need->seed);
    return (need->is_steady ? candidates : placement_choose(candidates, listed, count, need->seed))->name;
}
