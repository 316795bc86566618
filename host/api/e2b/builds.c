/* E2B's routes that ask for a build, start it, and follow it. */
#include "host/api/e2b/template_call.h"
#include "host/api/e2b/template_shapes.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/service/builds/build.h"
#include "host/service/builds/catalogue.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define PAGE_ENTRIES 1000
#define REASON_ENTRIES 20
#define MAX_MIB (1ULL << 30)

/* ---- Asking and starting ---- */

static void ask(struct call *call) {
    struct yard *yard = call->service->yard;
    const char *name = NULL, *alias = NULL;
    json_t *tags = NULL, *template;
    uint64_t cpus = 0, memory_mib = 0, free_mib = 0;
    if (!READ_BODY(call, TEXT("name", &name), TEXT("alias", &alias), WORDS("tags", &tags),
                   COUNT("cpuCount", &cpus), COUNT_UP_TO(MAX_MIB, "memoryMB", &memory_mib),
                   COUNT_UP_TO(MAX_MIB, "minFreeDiskMb", &free_mib)) ||
        !require(call, name || alias, "name"))
        return;
    struct build_wishes wishes = {OR_DEFAULT(name, alias), tags, cpus, memory_mib * MIB, free_mib * MIB};
    struct error err;
    const json_t *record = record_add(yard, call->caller.owner, &wishes, &template, &err);
    if (!record) {
        call_fail(call, &err);
        return;
    }
    name = text_or_null(template, "name");
    void *promise =
        call_promise(call, 202,
                     json_pack("{ss ss sO s[s] s[s] sb}", "templateID", text_or_null(template, "id"),
                               "buildID", text_or_null(record, "id"), "tags", json_object_get(record, "tags"),
                               "names", name, "aliases", name, "public", false));
    template_store(yard, template, promise ? call_on_stored : NULL, promise);
}

/* Google's registries take a service account's key as a password. Amazon's want theirs traded for one. */
static bool read_login(struct call *call, json_t *registry, json_t **login) {
    const char *type = "", *user = NULL, *password = NULL;
    if (!registry) return true;
    if (says(registry, "type", "aws")) {
        call_refuse(call, EINVAL,
                    "kiln " KILN_VERSION
                    " does not log in to a registry with AWS keys; use from_image with the "
                    "username AWS and the password from `aws ecr get-login-password`");
        return false;
    }
    bool is_google = says(registry, "type", "gcp");
    if (!read_object(call, registry,
                     FIELDS(TEXT("type", &type), TEXT("username", &user),
                            TEXT(is_google ? "serviceAccountJson" : "password", &password))) ||
        !require(call, is_google || strcmp(type, "registry") == 0,
                 "a fromImageRegistry of the type registry or gcp") ||
        !require(call, (is_google || user) && password, "all of the registry's credentials"))
        return false;
    *login = json_sprintf("%s:%s", is_google ? "_json_key" : user, password);
    if (!*login) call_fail(call, &NO_MEMORY);
    return *login;
}

static const char *unless_empty(const char *text) {
    return text && text[0] ? text : NULL;
}

static void start(struct call *call) {
    struct yard *yard = call->service->yard;
    json_t *template = call_template(call), *record = call_build(call, template), *registry = NULL;
    json_auto_t *steps = json_incref(json_object_get(call->body, "steps")), *login = NULL;
    struct recipe recipe = {.steps = json_is_null(steps) ? NULL : steps};
    json_object_del(call->body, "steps"); /* which the recipe checks */
    if (!record ||
        !READ_BODY(call, TEXT("fromImage", &recipe.image), TEXT("fromTemplate", &recipe.template),
                   OBJECT("fromImageRegistry", &registry), FLAG("force", &recipe.is_forced),
                   TEXT("startCmd", &recipe.start), TEXT("readyCmd", &recipe.ready)) ||
        !read_login(call, registry, &login))
        return;
    recipe.image = unless_empty(recipe.image);
    recipe.template = unless_empty(recipe.template);
    recipe.login = json_string_value(login);

    struct error err;
    if (build_start(yard, template, record, &recipe, call->caller.name, &err) == 0) {
        void *promise = call_promise(call, 202, json_object());
        template_store(yard, template, promise ? call_on_stored : NULL, promise);
        return;
    }
    call_fail(call, &err);
    /* Unless a later try may do better, it would be listed as waiting for a day. */
    if (err.code != EINVAL && err.code != ENOENT) return;
    record_fail(template, record, err.message, NULL);
    template_store(yard, template, NULL, NULL);
}

/* ---- Its status and its log ---- */

struct reading {
    struct call *call;
    json_t *reply; /* of a status, so far; NULL for the log alone */
    uint64_t offset, limit, level, cursor_ms;
    bool is_backward;
};

static bool is_wanted(const struct reading *reading, const struct log_entry *entry) {
    uint64_t time_ms = (uint64_t)entry->time_ms;
    return entry->level >= reading->level &&
           (!reading->cursor_ms ||
            (reading->is_backward ? time_ms <= reading->cursor_ms : time_ms >= reading->cursor_ms));
}

static uint64_t count_entries(const struct reading *reading, struct bytes lines) {
    uint64_t count = 0;
    for (struct log_entry entry; log_next(&lines, &entry);) count += is_wanted(reading, &entry);
    return count;
}

/* A reading that goes backward gets the last, but here still in their order. */
static json_t *select_entries(const struct reading *reading, struct bytes lines) {
    uint64_t count = reading->is_backward ? count_entries(reading, lines) : 0;
    uint64_t skipped = reading->is_backward ? count - MIN(count, reading->limit) : reading->offset;
    json_t *entries = json_array();
    for (struct log_entry entry; json_array_size(entries) < reading->limit && log_next(&lines, &entry);) {
        if (!is_wanted(reading, &entry)) continue;
        if (skipped)
            skipped--;
        else
            json_array_append_new(entries, e2b_log_entry(&entry));
    }
    return entries;
}

static json_t *reversed(json_t *entries) {
    json_t *result = json_array();
    for (size_t i = json_array_size(entries); i > 0; i--)
        json_array_append(result, json_array_get(entries, i - 1));
    json_decref(entries);
    return result;
}

static void on_log_read(void *data, struct bytes lines, const struct error *failure) {
    struct reading *reading = data;
    struct call *call = reading->call;
    json_auto_t *reply = TAKE(reading->reply);
    json_t *reason = json_object_get(reply, "reason");
    if (reason)
        json_object_set_new(
            reason, "logEntries",
            select_entries(&(struct reading){.limit = REASON_ENTRIES, .is_backward = true}, lines));
    if (failure) {
        call_fail(call, failure);
    } else if (reply) {
        json_object_set_new(reply, "logEntries", select_entries(reading, lines));
        call_reply(call, 200, TAKE(reply));
    } else {
        json_t *entries = select_entries(reading, lines);
        call_reply(call, 200, json_pack("{so}", "logs", reading->is_backward ? reversed(entries) : entries));
    }
    call_release(call);
}

static struct reading *begin_reading(struct call *call) {
    struct reading *reading = call_attach(call, NULL, sizeof *reading);
    const char *level = e2b_log_levels[0];
    if (!reading) return NULL;
    reading->limit = PAGE_ENTRIES;
    if (!read_query(call, FIELDS(COUNT_UP_TO(PAGE_ENTRIES, "limit", &reading->limit), TEXT("level", &level))))
        return NULL;
    while (reading->level <= LEVEL_ERROR && strcmp(e2b_log_levels[reading->level], level) != 0)
        reading->level++;
    return require(call, reading->level <= LEVEL_ERROR, "a level of debug, info, warn or error") ? reading
                                                                                                 : NULL;
}

static void read_log(struct reading *reading, const json_t *record) {
    struct yard *yard = call_hold(reading->call)->service->yard;
    const struct build_log *log = build_find_log(yard, record);
    if (log || says(record, "status", STATUS_WAITING))
        on_log_read(reading, log ? buffer_bytes(&log->lines) : (struct bytes){0}, NULL);
    else
        log_load(yard, text_or_null(record, "id"), on_log_read, reading);
}

static void tell_status(struct call *call) {
    const json_t *template = call_template(call), *record = call_build(call, template);
    struct reading *reading = record ? begin_reading(call) : NULL;
    if (!reading || !read_query(call, FIELDS(COUNT("logsOffset", &reading->offset)))) return;
    /* Its client hears of the outcome only once that has been stored. */
    const char *status =
        build_find_log(call->service->yard, record) ? STATUS_BUILDING : text_or_null(record, "status");
    json_t *reason = strcmp(status, STATUS_ERROR) == 0 ? json_copy(json_object_get(record, "reason")) : NULL;
    reading->reply = json_pack("{ss ss ss s[] so*}", "templateID", text_or_null(template, "id"), "buildID",
                               text_or_null(record, "id"), "status", status, "logs", "reason", reason);
    if (reading->reply)
        read_log(reading, record);
    else
        call_fail(call, &NO_MEMORY);
}

static void tell_log(struct call *call) {
    const json_t *record = call_build(call, call_template(call));
    struct reading *reading = record ? begin_reading(call) : NULL;
    const char *direction = "forward";
    if (!reading ||
        !read_query(call, FIELDS(COUNT("cursor", &reading->cursor_ms), TEXT("direction", &direction))))
        return;
    reading->is_backward = strcmp(direction, "backward") == 0;
    if (require(call, reading->is_backward || strcmp(direction, "forward") == 0,
                "a direction of forward or backward"))
        read_log(reading, record);
}

const struct route e2b_build_routes[] = {
    {"POST", "/v3/templates", ask, .access = FOR_KEYS, TAKES_JSON, .locus = NEW_TEMPLATE},
    {"POST", "/v2/templates/*/builds/*", start, .access = FOR_KEYS, TAKES_JSON, .locus = AT_TEMPLATE},
    {"GET", "/templates/*/builds/*/status", tell_status, .access = FOR_KEYS, .locus = AT_TEMPLATE},
    {"GET", "/templates/*/builds/*/logs", tell_log, .access = FOR_KEYS, .locus = AT_TEMPLATE},
    {0},
};
