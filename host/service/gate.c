#include "host/service/gate.h"

#include "host/disk/members.h"
#include "host/service/cells.h"
#include "host/service/licence.h"
#include "host/service/process.h"
#include "host/service/vetting.h"
#include "host/store/secret_fields.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define MAX_TOLD 10
#define BURST_REFUSALS 20
#define BURST_MS 10000
#define BURST_QUIET_MS 60000

bool gate_is_offered(const struct service *service) {
    const char *const *allow = service->terms->ceiling.allow;
    return allow && allow[0];
}

/* ---- Refusals ---- */

void gate_word_ceiling(const struct service *service, const json_t *entry,
                       char message[static REFUSAL_BYTES]) {
    const char *rule = text_or_null(entry, "rule");
    size_t len = (size_t)snprintf(message, REFUSAL_BYTES, "%.400s", text_at(entry, "error"));
    char *rest = message + len;
    if (!rule) return;
    const char *quote = strpbrk(rule, "*[") ? "'" : "";
    if (gate_is_offered(service))
        snprintf(rest, REFUSAL_BYTES - len,
                 "; only the server's operator can allow it, with `kiln serve --allow %s%.270s%s`", quote,
                 rule, quote);
    else
        snprintf(rest, REFUSAL_BYTES - len,
                 "; this server gives sandboxes no network, until its operator starts it with `kiln serve "
                 "--allow %s%.270s%s` or `--network nat`",
                 quote, rule, quote);
}

void gate_word_refusal(const struct tenant *tenant, const json_t *entry, char message[static REFUSAL_BYTES]) {
    const char *rule = text_or_null(entry, "rule"), *quote = rule && strpbrk(rule, "*[") ? "'" : "";
    if (!rule || flag_at(entry, "needs_operator"))
        gate_word_ceiling(tenant->service, entry, message);
    else
        snprintf(
            message, REFUSAL_BYTES,
            "%.400s; to allow it, add \"%.270s\" to the sandbox's allowOut, or run `kiln network %s --allow "
            "%s%.270s%s`",
            text_at(entry, "error"), rule, tenant->id, quote, rule, quote);
}

struct hearing hearing_begin(const struct tenant *tenant) {
    return (struct hearing){tenant->refusals.mark, NULL};
}

void hearing_catch_up(struct hearing *hearing, const struct tenant *tenant,
                      void (*tell)(void *data, const char *message), void *data) {
    if (hearing->mark == tenant->refusals.mark || json_object_size(hearing->told) > MAX_TOLD) return;
    json_auto_t *entries = refusals_since(&tenant->refusals, hearing->mark);
    hearing->mark = tenant->refusals.mark;
    hearing->told = OR_DEFAULT(hearing->told, json_object());
    for (size_t i = 0; i < json_array_size(entries) && json_object_size(hearing->told) <= MAX_TOLD; i++) {
        char message[REFUSAL_BYTES];
        gate_word_refusal(tenant, json_array_get(entries, i), message);
        if (json_object_get(hearing->told, message) ||
            json_object_set_new_nocheck(hearing->told, message, json_true()) < 0)
            continue;
        tell(data, json_object_size(hearing->told) > MAX_TOLD
                       ? "more connections have failed; `kiln audit --kind connection` has them all"
                       : message);
    }
}

void hearing_end(struct hearing *hearing) {
    json_decref(TAKE(hearing->told));
}

/* ---- The VM ---- */

void gate_name_limit(const struct kiln_connection *connection, kiln_error *error) {
    const char *option = error->code == EDQUOT                       ? "max-traffic"
                         : error->code == EAGAIN && connection->port ? "max-outbound"
                                                                     : NULL;
    size_t len = strnlen(error->message, 300);
    if (option && connection->passage != KILN_UNREACHABLE)
        snprintf(error->message + len, sizeof error->message - len,
                 "; the operator sets that with `kiln serve --%s`", option);
}

static void note_failure(struct tenant *tenant, struct kiln_connection connection) {
    kiln_error error = *connection.error;
    gate_name_limit(&connection, &error);
    connection.error = &error;
    refusals_note(&tenant->refusals, &connection);
}

static void watch_for_burst(struct tenant *tenant, const struct kiln_connection *connection) {
    struct burst *burst = &tenant->burst;
    uint64_t now_ms = uv_now(tenant->service->loop);
    if (now_ms - burst->since_ms > BURST_MS) *burst = (struct burst){now_ms, 0, burst->quiet_until_ms};
    burst->count += (connection->passage == KILN_REFUSED) + connection->unreported;
    if (burst->count < BURST_REFUSALS || now_ms < burst->quiet_until_ms) return;
    burst->quiet_until_ms = now_ms + BURST_QUIET_MS;
    char latest[320];
    connection_target(latest, sizeof latest, connection);
    grants_mask_text(latest); /* a guest may put what it was lent into a name */
    tenant_announce(tenant, "network.refusals",
                    json_pack("{so so so}", "count", value_of_count(burst->count), "within_ms",
                              value_of_count(now_ms - burst->since_ms), "latest", value_of_text(latest)));
}

/* Nothing says which job it was that connected, so all that run are told. */
static void on_connection(kiln_sandbox *sandbox, const struct kiln_connection *connection, void *data) {
    (void)sandbox;
    struct tenant *tenant = data;
    audit_connection(tenant->service->clerk,
                     (struct audit_event){.owner = tenant->owner, .actor = "guest", .sandbox = tenant->id},
                     connection);
    tenant->service->counters.passages[connection->passage]++;
    tenant->service->counters.passages[KILN_REFUSED] += connection->unreported;
    if (!connection->error) return;
    watch_for_burst(tenant, connection);
    note_failure(tenant, *connection);
    processes_tell_refusals(tenant);
    cells_tell_refusals(tenant);
}

static bool may_reach(kiln_sandbox *sandbox, kiln_sandbox *other, void *data) {
    (void)sandbox;
    const struct tenant *tenant = data,
                        *target = tenant_find_owned(tenant->service, tenant->owner, kiln_sandbox_id(other));
    return target && target->sandbox == other;
}

static json_t *allowed_to(const struct tenant *tenant) {
    const json_t *licence = tenant->wishes.licence;
    json_t *allowed = OR_DEFAULT(json_copy(json_object_get(licence, "allow")), json_array()), *name;
    size_t i;
    if (!flag_at(licence, "opens_hosts")) return allowed;
    json_array_foreach(json_object_get(licence, "secrets"), i, name) {
        const json_t *hosts =
            json_object_get(listing_find(tenant->custody.listing, json_string_value(name)), "hosts");
        for (size_t j = 0; j < json_array_size(hosts); j++)
            json_array_append_new(allowed,
                                  json_string(secret_rule(json_string_value(json_array_get(hosts, j)))));
    }
    return allowed;
}

int gate_apply(struct tenant *tenant, struct error *err) {
    const struct terms *terms = tenant->service->terms;
    if (!tenant->sandbox || licence_bridge(tenant->wishes.licence)) return 0;
    json_auto_t *allowed = allowed_to(tenant);
    AUTO_FREE const char **allow = texts_borrow(allowed);
    AUTO_FREE const char **deny = texts_borrow(json_object_get(tenant->wishes.licence, "deny"));
    if (!allowed || !allow || !deny) return error_no_memory(err);

    struct kiln_network_options options = terms->network;
    options.size = sizeof options;
    options.rules = (struct kiln_rules){allow, deny};
    options.ceiling = &terms->ceiling;
    options.may_reach = may_reach;
    options.on_connection = on_connection;
    options.data = tenant;
    kiln_error cause;
    return kiln_network_set(tenant->sandbox, &options, &cause) < 0 ? error_import(err, &cause) : 0;
}
