#include "host/api/e2b/shapes.h"

#include "host/api/access.h"
#include "host/api/e2b/network.h"
#include "host/api/fields.h"
#include "host/api/state.h"
#include "host/disk/members.h"
#include "host/service/gate.h"
#include "host/service/keepsakes.h"
#include "host/service/lifecycle.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define NEVER_MS 253402214400000 /* the last day of the year 9999 */
#define LAST_S (NEVER_MS / 1000)

/* Takes both. */
static json_t *merged(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0) return object;
    json_decref(object);
    return NULL;
}

/* ---- Sandboxes ---- */

static json_t *names_of(const struct tenant *tenant) {
    const char *template = tenant->wishes.template;
    return json_pack("{ss ss ss ss ss}", "sandboxID", tenant->id, "templateID", template, "alias", template,
                     "clientID", "kiln", "envdVersion", ENVD_VERSION);
}

/* The SDKs put this after "<port>-<id>.", and add no port. So it has the one by which this client came. */
static json_t *domain_of(const struct call *call) {
    const char *domain = call->api->options.domain,
               *host = call->exchange ? http_header(call->exchange, "Host") : NULL;
    const char *colon = host ? strrchr(host, ':') : NULL;
    uint64_t port = call->service->terms->network.own_port;
    if (host && (!colon || !parse_count(colon + 1, &port))) return json_string(domain);
    return json_sprintf("%s:%" PRIu64, domain, port);
}

json_t *e2b_sandbox(const struct call *call, const struct tenant *tenant) {
    char traffic_token[TOKEN_BYTES + 1];
    traffic_token_of(tenant, traffic_token);
    return merged(names_of(tenant),
                  json_pack("{ss ss so}", "envdAccessToken", tenant->token, "trafficAccessToken",
                            traffic_token, "domain", domain_of(call)));
}

static json_t *mounts_of(const struct tenant *tenant) {
    json_t *mounts = json_array();
    for (const struct kiln_mount *mount = tenant->mounts; mount->volume; mount++)
        json_array_append_new(mounts, json_pack("{ss ss}", "name", mount->volume, "path", mount->path));
    return mounts;
}

json_t *e2b_listed_sandbox(const struct tenant *tenant) {
    const struct wishes *wishes = &tenant->wishes;
    int64_t expiry_ms = lifecycle_expiry_ms(tenant);
    const struct member members[] = {
        {"state", json_string(tenant->state == TENANT_PAUSED ? "paused" : "running")},
        {"startedAt", value_of_time(tenant->started_ms)},
        {"endAt", value_of_time(OR_DEFAULT(tenant->ends_ms, NEVER_MS))},
        {"cpuCount", value_of_count(wishes->cpus)},
        {"memoryMB", value_of_count(wishes->memory_bytes / MIB)},
        {"diskSizeMB", value_of_count(wishes->disk_bytes / MIB)},
        {"metadata", json_incref(wishes->metadata)},
        {"volumeMounts", mounts_of(tenant)},
        {"pausedRetentionSeconds",
         wishes->retention_ms ? value_of_count(wishes->retention_ms / 1000) : json_null()},
        {"expiresAt", expiry_ms ? value_of_time(MIN(expiry_ms, NEVER_MS)) : json_null()},
    };
    return merged(names_of(tenant), value_of_members(members, COUNT_OF(members)));
}

json_t *e2b_sandbox_detail(const struct call *call, const struct tenant *tenant) {
    const char *mode = tenant->state != TENANT_PAUSED ? NULL : tenant->has_memory ? "full" : "filesystem";
    const json_t *licence = tenant->wishes.licence;
    bool has_internet =
        licence_bridge(licence) || (gate_is_offered(call->service) && !flag_at(licence, "no_internet"));
    return merged(merged(e2b_listed_sandbox(tenant), e2b_sandbox(call, tenant)),
                  json_pack("{sb so ss* s{ss sb}}", "allowInternetAccess", has_internet, "network",
                            e2b_network(tenant), "pauseMode", mode, "lifecycle", "onTimeout",
                            tenant->wishes.auto_pause ? "pause" : "kill", "autoResume",
                            tenant->wishes.auto_resume));
}

json_t *e2b_metric(const struct tenant *tenant, const struct sample *sample) {
    const struct member members[] = {
        {"timestamp", value_of_time(sample->time_ms)},
        {"timestampUnix", json_integer(sample->time_ms / 1000)},
        {"cpuCount", value_of_count(tenant->wishes.cpus)},
        {"cpuUsedPct", json_real(sample->cpu_percent)},
        {"memUsed", value_of_count(sample->memory_used_bytes)},
        {"memTotal", value_of_count(sample->memory_total_bytes)},
        {"memCache", value_of_count(sample->memory_cache_bytes)},
        {"diskUsed", value_of_count(sample->disk_used_bytes)},
        {"diskTotal", value_of_count(sample->disk_total_bytes)},
    };
    return value_of_members(members, COUNT_OF(members));
}

json_t *e2b_snapshot(const json_t *keepsake) {
    return json_pack("{ss s[s*]}", "snapshotID", text_or_null(keepsake, "id"), "names",
                     text_or_null(keepsake, "name"));
}

/* ---- Files ---- */

static json_t *name_of(const struct kiln_entry *entry) {
    const char *slash = strrchr(entry->path, '/');
    return value_of_text(slash && slash[1] ? slash + 1 : entry->path);
}

static json_t *metadata_of(const struct kiln_entry *entry) {
    json_t *metadata = json_object();
    for (const char *const *attribute = entry->attributes; attribute && *attribute; attribute++) {
        size_t len = strcspn(*attribute, "=");
        if ((*attribute)[len])
            json_object_setn_new(metadata, *attribute, len, value_of_text(*attribute + len + 1));
    }
    return metadata;
}

static json_t *permissions_of(const struct kiln_entry *entry) {
    char text[] = "-rwxrwxrwx";
    text[0] = entry->type == KILN_FOLDER ? 'd' : entry->type == KILN_SYMLINK ? 'L' : '-';
    for (unsigned i = 0; i < 9; i++)
        if (!(entry->mode & (S_IRUSR >> i))) text[i + 1] = '-';
    return json_string(text);
}

/* Absolute, as the clients expect. */
static json_t *target_of(const struct kiln_entry *entry) {
    const char *slash = strrchr(entry->path, '/');
    char target[2 * PATH_MAX];
    if (entry->type != KILN_SYMLINK) return json_null();
    snprintf(target, sizeof target, "%.*s%s",
             slash && entry->target[0] != '/' ? (int)(slash + 1 - entry->path) : 0, entry->path,
             entry->target);
    return value_of_text(target);
}

static json_t *modified_time_of(const struct kiln_entry *entry) {
    return value_of_time(MIN(MAX(entry->modified_s, 0), LAST_S) * 1000 + entry->modified_ns / 1000000 % 1000);
}

/* A symlink is described by what it leads to, if anything. */
json_t *e2b_entry(const struct kiln_entry *entry) {
    enum kiln_file_type type = OR_DEFAULT(entry->target_type, entry->type);
    const struct member members[] = {
        {"name", name_of(entry)},
        {"path", value_of_text(entry->path)},
        {"type", json_string(type == KILN_FOLDER    ? "FILE_TYPE_DIRECTORY"
                             : type == KILN_SYMLINK ? "FILE_TYPE_SYMLINK"
                                                    : "FILE_TYPE_FILE")},
        {"size", value_of_count(entry->size_bytes)},
        {"mode", json_integer((entry->target_type ? entry->target_mode : entry->mode) & ACCESSPERMS)},
        {"permissions", permissions_of(entry)},
        {"owner", value_of_text(entry->owner)},
        {"group", value_of_text(entry->group)},
        {"modifiedTime", modified_time_of(entry)},
        {"isSymlink", json_boolean(entry->type == KILN_SYMLINK)},
        {"symlinkTarget", target_of(entry)},
        {"metadata", metadata_of(entry)},
    };
    return value_of_members(members, COUNT_OF(members));
}

/* The clients need all three times, and an entry has one. */
json_t *e2b_volume_entry(const struct kiln_entry *entry) {
    static const char *const types[] = {[KILN_FILE] = "file",
                                        [KILN_FOLDER] = "directory",
                                        [KILN_SYMLINK] = "symlink",
                                        [KILN_SPECIAL] = "unknown"};
    const struct member members[] = {
        {"name", name_of(entry)},
        {"path", value_of_text(entry->path)},
        {"type", json_string(types[entry->type])},
        {"size", value_of_count(entry->size_bytes)},
        {"mode", json_integer(entry->mode)},
        {"uid", json_integer(entry->uid)},
        {"gid", json_integer(entry->gid)},
        {"atime", modified_time_of(entry)},
        {"mtime", modified_time_of(entry)},
        {"ctime", modified_time_of(entry)},
    };
    return merged(
        value_of_members(members, COUNT_OF(members)),
        json_pack("{so*}", "target", entry->type == KILN_SYMLINK ? value_of_text(entry->target) : NULL));
}

json_t *e2b_written_file(const struct kiln_entry *entry) {
    json_auto_t *metadata = metadata_of(entry);
    return json_pack("{so so ss sO*}", "name", name_of(entry), "path", value_of_text(entry->path), "type",
                     "file", "metadata", json_object_size(metadata) ? metadata : NULL);
}

json_t *e2b_change(enum kiln_change change, const char *path, const struct kiln_entry *entry) {
    static const char *const types[] = {
        [KILN_CREATED] = "EVENT_TYPE_CREATE",   [KILN_WRITTEN] = "EVENT_TYPE_WRITE",
        [KILN_REMOVED] = "EVENT_TYPE_REMOVE",   [KILN_RENAMED] = "EVENT_TYPE_RENAME",
        [KILN_ATTRIBUTES] = "EVENT_TYPE_CHMOD",
    };
    return json_pack("{so ss* so*}", "name", value_of_text(path), "type",
                     change < COUNT_OF(types) ? types[change] : NULL, "entry",
                     entry ? e2b_entry(entry) : NULL);
}
