#include "host/service/tenant.h"

#include "host/disk/members.h"
#include "host/service/volumes/catalogue.h"
#include "host/service/webhook.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <search.h>
#include <string.h>

#define MAX_TENANTS 20000 /* paused ones too */
#define MAX_ENDED 256
#define DOCUMENT_FORMAT 1

int tenants_check_count(const struct service *service, size_t more, struct error *err) {
    if (service->tenant_count + more <= MAX_TENANTS) return 0;
    error_format(err, EAGAIN, "the server keeps its limit of %d sandboxes, paused ones too", MAX_TENANTS);
    return error_remedy(err, "kill paused sandboxes that you do not need");
}

struct tenant *tenant_new(struct service *service, const char *owner, const char *key,
                          const struct wishes *wishes, struct error *err) {
    AUTO_FREE struct tenant *tenant = malloc(sizeof *tenant);
    *err = NO_MEMORY;
    if (!tenant) return NULL;
    *tenant = (struct tenant){.wishes = *wishes, .service = service, .holds = 1, .origin = ""};
    if (random_text(tenant->token, sizeof tenant->token, err) < 0 ||
        random_text(tenant->seed, sizeof tenant->seed, err) < 0)
        return NULL;
    if (wishes->mask_host && !(tenant->wishes.mask_host = strdup(wishes->mask_host))) return NULL;
    snprintf(tenant->owner, sizeof tenant->owner, "%s", owner);
    snprintf(tenant->key, sizeof tenant->key, "%s", OR_DEFAULT(key, owner));
    tenant->wishes.env = OR_DEFAULT(json_incref(wishes->env), json_object());
    tenant->wishes.metadata = OR_DEFAULT(json_incref(wishes->metadata), json_object());
    tenant->wishes.licence = OR_DEFAULT(json_incref(wishes->licence), json_object());
    tenant->wishes.mounts = NULL;
    tenant_set_mounts(tenant, OR_DEFAULT(json_incref(wishes->mounts), json_array()));
    tenant->leased = json_object();
    list_init(&tenant->processes);
    list_init(&tenant->cells);
    list_init(&tenant->belongings);
    list_init(&tenant->orders);
    metrics_init(&tenant->metrics);
    service_hold(service);
    return TAKE(tenant);
}

struct tenant *tenant_hold(struct tenant *tenant) {
    tenant->holds++;
    return tenant;
}

void tenant_release(struct tenant *tenant) {
    if (!tenant || --tenant->holds > 0) return;
    struct service *service = tenant->service;
    alarm_close(&tenant->alarm);
    metrics_free(&tenant->metrics);
    json_decref(tenant->wishes.env);
    json_decref(tenant->wishes.metadata);
    json_decref(tenant->wishes.licence);
    json_decref(tenant->wishes.mounts);
    json_decref(tenant->leased);
    json_decref(tenant->move);
    refusals_free(&tenant->refusals);
    free((char *)tenant->wishes.mask_host);
    free(tenant->why);
    free(tenant);
    service_release(service);
}

/* ---- Finding it ---- */

static int compare_ids(const void *one, const void *other) {
    return strcmp(one, other);
}

int tenant_enrol(struct tenant *tenant, const char *id, struct error *err) {
    struct service *service = tenant->service;
    snprintf(tenant->id, sizeof tenant->id, "%s", id);
    if (!tsearch(tenant, &service->tenants_by_id, compare_ids)) return error_no_memory(err);
    list_append(&service->tenants, &tenant_hold(tenant)->in_service);
    service->tenant_count++;
    return 0;
}

static void leave_list(struct tenant *tenant) {
    struct service *service = tenant->service;
    list_remove(&tenant->in_service);
    (*(tenant->is_settled ? &service->ended_count : &service->tenant_count))--;
}

void tenant_retire(struct tenant *tenant) {
    struct service *service = tenant->service;
    bool is_enrolled = list_is_linked(&tenant->in_service);
    if (is_enrolled) leave_list(tenant);
    tenant->is_settled = true;
    metrics_free(&tenant->metrics);
    json_decref(TAKE(tenant->wishes.env));
    if (!is_enrolled) return;
    list_append(&service->ended, &tenant->in_service);
    if (++service->ended_count > MAX_ENDED)
        tenant_forget(CONTAINER_OF(service->ended.next, struct tenant, in_service));
}

void tenant_forget(struct tenant *tenant) {
    if (!list_is_linked(&tenant->in_service)) return;
    leave_list(tenant);
    tdelete(tenant, &tenant->service->tenants_by_id, compare_ids);
    tenant_release(tenant);
}

struct tenant *tenant_find(const struct service *service, const char *id) {
    struct tenant **found = tfind(id, &service->tenants_by_id, compare_ids);
    return found && (*found)->started_ms ? *found : NULL;
}

struct tenant *tenant_find_owned(const struct service *service, const char *owner, const char *id) {
    struct tenant *tenant = tenant_find(service, id);
    return tenant && strcmp(tenant->owner, owner) == 0 ? tenant : NULL;
}

static bool is_leaving(const struct tenant *tenant) {
    return tenant->move && tenant->state != TENANT_ENDED;
}

/* The SDKs know a sandbox that is not running by the words "was not found". */
int tenant_check(const struct tenant *tenant, struct error *err) {
    if (tenant->service->is_closing) return ERROR_RESULT(*err = STOPPING_ERROR);
    if (tenant_awaits_adoption(tenant)) {
        error_format(err, ENOT_SERVING, "the sandbox %s has not yet been taken over from the last server",
                     tenant->id);
        return error_remedy(err, "try again shortly");
    }
    if (is_leaving(tenant)) {
        error_format(err, ENOT_SERVING, "the sandbox %s is on its way to the node %s", tenant->id,
                     text_or_null(tenant->move, "node"));
        return error_remedy(err, "try again shortly");
    }
    if (tenant->state == TENANT_PAUSED) {
        error_format(err, ESANDBOX_PAUSED, "the sandbox %s was not found running: it is paused", tenant->id);
        return error_remedy(err, "resume it, with `kiln resume %s` or by connecting to it", tenant->id);
    }
    if (tenant->state != TENANT_ENDED) return 0;
    error_format(err, ESANDBOX_GONE, "the sandbox %s was not found: %s", tenant->id,
                 OR_DEFAULT(tenant->why, "it has ended"));
    return error_remedy(err, "its files and processes are gone, so create a new one%s",
                        tenant->reason == KILN_LIFETIME ? " with a longer timeout, or with auto-pause" : "");
}

int tenant_check_at_hand(const struct tenant *tenant, struct error *err) {
    return tenant && (tenant->state == TENANT_STARTING || is_leaving(tenant)) ? tenant_check(tenant, err) : 0;
}

uint64_t tenant_next_lifetime_ms(const struct tenant *tenant) {
    uint64_t most_ms = tenant->service->terms->max_lifetime_ms, last_ms = tenant->wishes.lifetime_ms;
    if (!last_ms || (most_ms && last_ms > most_ms)) return most_ms;
    return MAX(last_ms, service_default_lifetime_ms(tenant->service));
}

struct room tenant_room(const struct tenant *tenant, uint64_t count) {
    return room_for(count, tenant->wishes.cpus, tenant->wishes.memory_bytes, tenant->wishes.disk_bytes);
}

void tenant_set_mounts(struct tenant *tenant, json_t *mounts) {
    if (!mounts) return;
    json_decref(tenant->wishes.mounts);
    tenant->wishes.mounts = mounts;
    mounts_from_value(tenant->mounts, mounts);
}

bool tenant_awaits_adoption(const struct tenant *tenant) {
    return tenant->state == TENANT_STARTING && tenant->started_ms;
}

bool tenant_writes_a_volume(const struct tenant *tenant) {
    for (const struct kiln_mount *mount = tenant->mounts; mount->volume; mount++)
        if (!(mount->flags & KILN_MOUNT_READ_ONLY)) return true;
    return false;
}

void tenant_audit(const struct tenant *tenant, const char *actor, const char *kind, const char *text,
                  json_t *detail) {
    audit_record(tenant->service->clerk, &(struct audit_event){kind, tenant->owner, actor, tenant->id,
                                                               .text = text, .detail = detail});
}

void tenant_announce(const struct tenant *tenant, const char *type, json_t *more) {
    json_t *data =
        json_pack("{ss ss ss ss sO}", "sandbox", tenant->id, "owner", tenant->owner, "key", tenant->key,
                  "template", tenant->wishes.template, "metadata", tenant->wishes.metadata);
    if (more) json_object_update_new(data, more);
    webhook_send(tenant->service, type, data);
}

/* ---- Its stored form. Whether it runs or is paused is not stored, but seen from its VM or its pause. Only a
 * halt is, once it has happened, as to look at such a VM would set it going. ---- */

#define AT(member) offsetof(struct tenant, member)

static const struct {
    const char *name;
    size_t offset;
} numbers[] =
    {
        {"started_ms", AT(started_ms)},
        {"ends_ms", AT(ends_ms)},
        {"cpus", AT(wishes.cpus)},
        {"memory_bytes", AT(wishes.memory_bytes)},
        {"disk_bytes", AT(wishes.disk_bytes)},
        {"lifetime_ms", AT(wishes.lifetime_ms)},
        {"retention_ms", AT(wishes.retention_ms)},
        {"soft_timeout_ms", AT(wishes.soft_timeout_ms)},
},
  flags[] = {
      {"auto_pause", AT(wishes.auto_pause)},   {"auto_pauses_disk_only", AT(wishes.auto_pauses_disk_only)},
      {"auto_resume", AT(wishes.auto_resume)}, {"traces", AT(wishes.traces)},
      {"is_private", AT(wishes.is_private)},
};

json_t *tenant_document(const struct tenant *tenant) {
    const char *base = (const char *)tenant;
    json_auto_t *document = json_pack("{si ss ss ss ss sO sO ss*}", "format", DOCUMENT_FORMAT, "id",
                                      tenant->id, "owner", tenant->owner, "token", tenant->token, "template",
                                      tenant->wishes.template, "env", tenant->wishes.env, "metadata",
                                      tenant->wishes.metadata, "mask_host", tenant->wishes.mask_host);
    int failed = json_object_update_new(document, json_pack("{ss sO so}", "seed", tenant->seed, "licence",
                                                            tenant->wishes.licence, "leased",
                                                            json_copy(tenant->leased)));
    failed |= json_object_set_new(document, "key", json_string(tenant->key));
    if (tenant->is_halted || tenant->is_going_on)
        failed |=
            json_object_set_new(document, tenant->is_going_on ? "is_going_on" : "is_halted", json_true());
    if (tenant->is_suspended) failed |= json_object_set_new(document, "is_suspended", json_true());
    if (tenant->ticket[0]) failed |= json_object_set_new(document, "ticket", json_string(tenant->ticket));
    if (tenant->moves)
        failed |= json_object_set_new(document, "moves", json_integer((json_int_t)tenant->moves));
    if (tenant->move) failed |= json_object_set(document, "move", tenant->move);
    if (tenant->mounts[0].volume) failed |= json_object_set(document, "mounts", tenant->wishes.mounts);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        failed |= json_object_set_new(document, numbers[i].name,
                                      json_integer(*(const int64_t *)(base + numbers[i].offset)));
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        failed |= json_object_set_new(document, flags[i].name,
                                      json_boolean(*(const bool *)(base + flags[i].offset)));
    return failed ? NULL : json_incref(document);
}

void tenant_store(const struct tenant *tenant, clerk_done *done, void *data) {
    clerk_put(tenant->service->clerk, TENANT_KIND, tenant->id, tenant_document(tenant), done, data);
}

struct tenant *tenant_load(struct service *service, json_t *document, struct error *err) {
    const char *id, *owner, *token, *template;
    struct wishes wishes = {0};
    int format = 0;
    if (json_unpack(document, "{si ss ss ss ss so so}", "format", &format, "id", &id, "owner", &owner,
                    "token", &token, "template", &template, "env", &wishes.env, "metadata",
                    &wishes.metadata) < 0 ||
        format != DOCUMENT_FORMAT) {
        error_format(err, ENOTSUP, "the database has a sandbox in format %d, and this kiln reads %d", format,
                     DOCUMENT_FORMAT);
        error_format_remedy(err, "use the kiln that wrote it, or a later one");
        return NULL;
    }
    wishes.mask_host = text_or_null(document, "mask_host");
    wishes.licence = json_object_get(document, "licence");
    wishes.mounts = json_object_get(document, "mounts");
    snprintf(wishes.template, sizeof wishes.template, "%s", template);
    struct tenant *tenant = tenant_new(service, owner, text_or_null(document, "key"), &wishes, err);
    if (!tenant) return NULL;
    tenant->is_halted = flag_at(document, "is_halted");
    tenant->is_going_on = flag_at(document, "is_going_on");
    tenant->is_suspended = flag_at(document, "is_suspended");
    tenant->moves = (uint64_t)number_at(document, "moves");
    tenant->move = json_incref(json_object_get(document, "move"));

    char *base = (char *)tenant;
    snprintf(tenant->token, sizeof tenant->token, "%s", token);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *(int64_t *)(base + numbers[i].offset) =
            json_integer_value(json_object_get(document, numbers[i].name));
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        *(bool *)(base + flags[i].offset) = json_is_true(json_object_get(document, flags[i].name));
    const char *seed = text_or_null(document, "seed");
    snprintf(tenant->ticket, sizeof tenant->ticket, "%s", text_or_null(document, "ticket") ?: "");
    if (seed) snprintf(tenant->seed, sizeof tenant->seed, "%s", seed);
    json_object_update(tenant->leased, json_object_get(document, "leased"));
    /* A record that says nothing of the network reaches nothing, and nobody reaches its ports. */
    tenant->wishes.is_private |= !wishes.licence;
    if (tenant_enrol(tenant, id, err) == 0) return tenant;
    tenant_release(tenant);
    return NULL;
}
