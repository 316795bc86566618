#include "host/api/e2b/template_shapes.h"

#include "host/api/e2b/shapes.h"
#include "host/service/builds/catalogue.h"
#include "host/service/licence.h"
#include "host/store/values.h"

#define NO_BUILD "00000000-0000-0000-0000-000000000000"

const char *const e2b_log_levels[] = {"debug", "info", "warn", "error"};

static json_t *time_in(const json_t *object, const char *member) {
    int64_t ms = number_at(object, member);
    return ms ? value_of_time(ms) : json_null();
}

static json_t *count_in(const json_t *object, const char *member, uint64_t unit) {
    return value_of_count((uint64_t)number_at(object, member) / unit);
}

static json_t *tags_on(const json_t *template, const json_t *record) {
    json_t *tags = json_array(), *assignment;
    const char *tag;
    json_object_foreach(json_object_get(template, "tags"), tag, assignment) {
        if (says(assignment, "build", text_or_null(record, "id")))
            json_array_append_new(tags, json_string(tag));
    }
    return tags;
}

json_t *e2b_build(const json_t *template, const json_t *record) {
    const struct member members[] = {
        {"buildID", json_string(text_or_null(record, "id"))},
        {"status", json_string(text_or_null(record, "status"))},
        {"tags", tags_on(template, record)},
        {"createdAt", time_in(record, "created_ms")},
        {"updatedAt", time_in(record, "updated_ms")},
        {"finishedAt", time_in(record, "finished_ms")},
        {"cpuCount", count_in(record, "cpus", 1)},
        {"memoryMB", count_in(record, "memory_bytes", MIB)},
        {"diskSizeMB", count_in(record, "disk_bytes", MIB)},
        {"envdVersion", json_string(ENVD_VERSION)},
    };
    json_t *build = value_of_members(members, COUNT_OF(members));
    /* The clients take no null for it. */
    if (!number_at(record, "finished_ms")) json_object_del(build, "finishedAt");
    return build;
}

/* The latest that was asked for under the default tag, or has it; failing that, the latest of all. */
static const json_t *latest_build(const json_t *template) {
    const json_t *latest = NULL, *latest_default = NULL, *present = template_tagged(template, DEFAULT_TAG);
    const char *id;
    json_t *record;
    json_object_foreach(json_object_get(template, "builds"), id, record) {
        latest = record;
        if (record == present || texts_have(json_object_get(record, "tags"), DEFAULT_TAG))
            latest_default = record;
    }
    return OR_DEFAULT(latest_default, latest);
}

json_t *e2b_template(const json_t *template) {
    const json_t *usual = template_tagged(template, DEFAULT_TAG), *latest = latest_build(template);
    const json_t *shown = OR_DEFAULT(usual, latest);
    const struct member members[] = {
        {"templateID", json_string(text_or_null(template, "id"))},
        {"names", json_pack("[s]", text_or_null(template, "name"))},
        {"aliases", json_pack("[s]", text_or_null(template, "name"))},
        {"public", json_false()},
        {"isDefault", json_false()},
        {"createdAt", time_in(template, "created_ms")},
        {"updatedAt", time_in(template, "updated_ms")},
        {"createdBy", json_null()},
        {"lastSpawnedAt", time_in(template, "spawned_ms")},
        {"spawnCount", count_in(template, "spawn_count", 1)},
        {"buildCount", count_in(template, "build_count", 1)},
        {"buildStatus", json_string(OR_DEFAULT(text_or_null(latest, "status"), STATUS_WAITING))},
        {"buildID", json_string(OR_DEFAULT(text_or_null(shown, "id"), NO_BUILD))},
        {"cpuCount", count_in(shown, "cpus", 1)},
        {"memoryMB", count_in(shown, "memory_bytes", MIB)},
        {"diskSizeMB", count_in(shown, "disk_bytes", MIB)},
        {"envdVersion", json_string(ENVD_VERSION)},
    };
    json_t *described = value_of_members(members, COUNT_OF(members));
    if (usual) json_object_set_new(described, "defaultBuild", e2b_build(template, usual));
    return described;
}

json_t *e2b_log_entry(const struct log_entry *entry) {
    return json_pack("{so ss so so}", "timestamp", value_of_time(entry->time_ms), "level",
                     e2b_log_levels[entry->level], "step", value_of_bytes(entry->step), "message",
                     value_of_bytes(entry->message));
}
