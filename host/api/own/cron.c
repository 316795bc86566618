/* kiln's own routes for schedules and their runs. */
#include "host/api/cluster/relay.h"
#include "host/api/cluster/rota.h"
#include "host/api/creation.h"
#include "host/api/fields.h"
#include "host/api/own/network.h"
#include "host/api/router.h"
#include "host/api/state.h"
#include "host/disk/members.h"
#include "host/service/cron/outfit.h"
#include "host/service/cron/schedule.h"
#include "host/store/values.h"
#include <string.h>

#define SCHEDULES "/kiln/v1/schedules"
#define HOUR_MS 3600000ULL
#define DEFAULT_RETRY_DELAY_MS 10000
#define LEAST_MS 1000
#define MAX_RETRIES 10

/* ---- Describing ---- */

static json_t *copy_of(const json_t *object, const char *name) {
    return json_incref(json_object_get(object, name)) ?: json_null();
}

static json_t *time_of(const json_t *object, const char *name) {
    return number_at(object, name) ? value_of_time(number_at(object, name)) : json_null();
}

static json_t *describe_entry(const json_t *entry) {
    if (!entry) return json_null();
    const struct member members[] = {
        {"run", copy_of(entry, "run")},
        {"attempt", copy_of(entry, "attempt")},
        {"state", copy_of(entry, "state")},
        {"manual", json_boolean(flag_at(entry, "manual"))},
        {"due", time_of(entry, "due_ms")},
        {"count", json_integer(OR_DEFAULT(number_at(entry, "count"), 1))},
        {"started", time_of(entry, "started_ms")},
        {"ended", time_of(entry, "ended_ms")},
        {"sandbox", copy_of(entry, "sandbox")},
        {"job", copy_of(entry, "job")},
        {"exit_code", copy_of(entry, "exit_code")},
        {"error", copy_of(entry, "error")},
    };
    return value_of_members(members, COUNT_OF(members));
}

/* Times that were skipped for a run do not hide how that ended. */
static const json_t *latest_entry(const json_t *diary) {
    const json_t *history = json_object_get(diary, "history");
    size_t last = json_array_size(history) - 1;
    if (strcmp(text_at(json_array_get(history, last), "error"), OVERLAP_WORDS) == 0) last--;
    return diary_under_way(diary) ?: json_array_get(history, last);
}

/* Without the variables and the headers' values, which may be secrets. */
static json_t *describe(const json_t *diary) {
    const json_t *command = json_object_get(diary, "command"), *sandbox = json_object_get(diary, "sandbox");
    const struct member members[] = {
        {"name", copy_of(diary, "name")},
        {"when", copy_of(diary, "when")},
        {"zone", copy_of(diary, "zone")},
        {"paused", json_boolean(diary_is_paused(diary))},
        {"next", time_of(diary, "next_ms")},
        {"created", time_of(diary, "created_ms")},
        {"key", copy_of(diary, "actor")},
        {"argv", copy_of(command, "argv")},
        {"workdir", copy_of(command, "workdir")},
        {"user", copy_of(command, "user")},
        {"timeout_ms", copy_of(diary, "timeout_ms")},
        {"retries", copy_of(diary, "retries")},
        {"retry_delay_ms", copy_of(diary, "retry_delay_ms")},
        {"catch_up_ms", copy_of(diary, "catch_up_ms")},
        {"template", copy_of(sandbox, "template")},
        {"cpus", copy_of(sandbox, "cpus")},
        {"memory_bytes", copy_of(sandbox, "memory_bytes")},
        {"disk_bytes", copy_of(sandbox, "disk_bytes")},
        {"volumes", json_incref(json_object_get(sandbox, "mounts")) ?: json_array()},
        {"latest", describe_entry(latest_entry(diary))},
    };
    return value_of_members(members, COUNT_OF(members));
}

/* The cluster's, or the server's own; or NULL. */
static struct timetable *timetable_of(const struct call *call) {
    return note_says(call, "shares") ? call->api->node->timetable : call->api->timetable;
}

/* Returns NULL, having answered the call. */
static struct schedule *need_schedule(struct call *call) {
    struct error err;
    struct schedule *schedule = api_find_schedule(call->api, call->caller.owner, call->segments[0], &err);
    if (!schedule) call_fail(call, timetable_of(call) ? &err : &NO_TIMETABLE);
    return schedule;
}

static void list_from(json_t *schedules, const struct call *call, const struct timetable *timetable) {
    LIST_EACH (struct schedule, schedule, &timetable->schedules, in_timetable)
        if (schedule->is_on_shelf && says(schedule->diary, "owner", call->caller.owner))
            json_array_append_new(schedules, describe(schedule->diary));
}

static void list(struct call *call) {
    const struct node *node = call->api->node;
    if (!call->api->timetable || (node && rota_is_unattended(node))) return call_fail(call, &NO_TIMETABLE);
    json_t *schedules = json_array();
    list_from(schedules, call, call->api->timetable);
    if (node && node->timetable) list_from(schedules, call, node->timetable);
    call_reply(call, 200, schedules);
}

static void get(struct call *call) {
    const struct schedule *schedule = need_schedule(call);
    if (schedule) call_reply(call, 200, describe(schedule->diary));
}

static void list_runs(struct call *call) {
    const struct schedule *schedule = need_schedule(call);
    if (!schedule) return;
    json_t *history = json_object_get(schedule->diary, "history"), *runs = json_array();
    for (size_t i = 0; i < json_array_size(history); i++)
        json_array_append_new(runs, describe_entry(json_array_get(history, i)));
    call_reply(call, 200, runs);
}

/* ---- Changing ---- */

struct plea {
    struct call *call; /* held until the petition is done */
    struct petition petition;
    json_t *diary; /* of one that is being added */
};

static void audit(const struct call *call, enum petition_kind kind, const json_t *diary) {
    static const char *const actions[] = {[PETITION_ADD] = "create",
                                          [PETITION_RUN] = "run",
                                          [PETITION_PAUSE] = "pause",
                                          [PETITION_RESUME] = "resume",
                                          [PETITION_REMOVE] = "remove"};
    json_t *detail = json_pack("{ss so so}", "action", actions[kind], "when", copy_of(diary, "when"), "zone",
                               copy_of(diary, "zone"));
    audit_record(call->service->clerk,
                 &(struct audit_event){SCHEDULE_KIND, call->caller.owner, call->caller.name,
                                       .text = text_at(diary, "name"), .detail = detail});
}

static void on_heard(struct petition *petition, const json_t *diary, const struct error *failure) {
    struct call *call = CONTAINER_OF(petition, struct plea, petition)->call;
    if (!failure) audit(call, petition->kind, diary);
    if (failure)
        call_fail(call, failure);
    else if (petition->kind == PETITION_REMOVE)
        call_confirm(call);
    else if (petition->kind == PETITION_RUN)
        call_reply(call, 201, describe_entry(diary_under_way(diary)));
    else
        call_reply(call, petition->kind == PETITION_ADD ? 201 : 200, describe(diary));
    call_release(call);
}

static void on_free(struct call *call) {
    json_decref(((struct plea *)call->state)->diary);
}

static struct plea *plea_open(struct call *call, enum petition_kind kind) {
    static const struct call_events events = {.on_free = on_free};
    struct plea *plea = call_attach(call, &events, sizeof *plea);
    if (!plea) return NULL;
    plea->petition = (struct petition){kind, .on_done = on_heard};
    call_hold(call);
    return plea;
}

static void plead(struct call *call, enum petition_kind kind) {
    struct schedule *schedule =
        read_object(call, call->body, &(struct field){0}) ? need_schedule(call) : NULL;
    struct plea *plea = schedule ? plea_open(call, kind) : NULL;
    if (plea) schedule_petition(schedule, &plea->petition);
}

static void run_now(struct call *call) {
    plead(call, PETITION_RUN);
}

static void pause_schedule(struct call *call) {
    plead(call, PETITION_PAUSE);
}

static void resume_schedule(struct call *call) {
    plead(call, PETITION_RESUME);
}

static void remove_schedule(struct call *call) {
    plead(call, PETITION_REMOVE);
}

/* ---- Adding ---- */

/* Returns false, having answered the call. Else `sandbox` is the diary's, or NULL when out of memory. */
static bool read_sandbox(struct call *call, json_t *given, json_t **sandbox) {
    struct wishes wishes = {0};
    const char *template = "", *bridge = NULL, *devices = NULL;
    json_t *network = NULL, *mounts = NULL;
    bool is_cold = false;
    if (!read_object(call, given,
                     FIELDS(TEXT("template", &template), COUNT("cpus", &wishes.cpus),
                            COUNT("memory_bytes", &wishes.memory_bytes),
                            COUNT("disk_bytes", &wishes.disk_bytes), TEXTS("env", &wishes.env),
                            TEXTS("metadata", &wishes.metadata), FLAG("trace", &wishes.traces),
                            FLAG("cold", &is_cold), OBJECT("network", &network), TEXT("bridge", &bridge),
                            OBJECTS("volumes", &mounts), TEXT("devices", &devices))) ||
        !creation_read_mounts(call, mounts, &wishes) || !own_read_network(call, network, bridge, &wishes))
        return false;
    *sandbox = json_pack("{ss so so so sO* sO* so sO* ss* sb sb}", "template",
                         template[0] ? template : "base", "cpus", value_of_count(wishes.cpus), "memory_bytes",
                         value_of_count(wishes.memory_bytes), "disk_bytes", value_of_count(wishes.disk_bytes),
                         "env", wishes.env, "metadata", wishes.metadata, "licence", wishes.licence, "mounts",
                         wishes.mounts, "devices", devices, "cold", is_cold, "trace", wishes.traces);
    return true;
}

static uint64_t default_timeout_ms(const struct service *service) {
    uint64_t longest_ms = OR_DEFAULT(service->terms->max_lifetime_ms, LONGEST_TIME_MS);
    return MIN(HOUR_MS, MAX(longest_ms, LIFETIME_MARGIN_MS + LEAST_MS) - LIFETIME_MARGIN_MS);
}

/* The timetable may have gone to another node meanwhile. A name that is taken is refused by whichever has it.
 */
static void on_vetted(void *data, const struct error *failure) {
    struct plea *plea = data;
    const struct schedule *namesake =
        failure ? NULL
                : api_find_schedule(plea->call->api, plea->call->caller.owner, text_at(plea->diary, "name"),
                                    &(struct error){0});
    struct timetable *timetable = namesake ? namesake->timetable : timetable_of(plea->call);
    if (failure || !timetable)
        on_heard(&plea->petition, NULL, failure ?: &NO_TIMETABLE);
    else
        timetable_add(timetable, plea->diary, &plea->petition);
}

static void add(struct call *call) {
    const char *name = NULL, *when = NULL, *zone = "UTC", *workdir = NULL, *user = NULL;
    uint64_t timeout_ms = default_timeout_ms(call->service), retries = 0;
    uint64_t retry_delay_ms = DEFAULT_RETRY_DELAY_MS, catch_up_ms = HOUR_MS;
    json_t *argv = NULL, *given = NULL, *sandbox = NULL;
    if (!READ_BODY(call, TEXT("name", &name), TEXT("when", &when), TEXT("zone", &zone), WORDS("argv", &argv),
                   TEXT("workdir", &workdir), TEXT("user", &user),
                   COUNT_UP_TO(LONGEST_TIME_MS, "timeout_ms", &timeout_ms),
                   COUNT_UP_TO(MAX_RETRIES, "retries", &retries),
                   COUNT_UP_TO(24 * HOUR_MS, "retry_delay_ms", &retry_delay_ms),
                   COUNT_UP_TO(LONGEST_TIME_MS, "catch_up_ms", &catch_up_ms), OBJECT("sandbox", &given)) ||
        !require(call, name && when, "a name, and when to run,") ||
        !require(call, json_array_size(argv), "an argv with a command in it") ||
        !require(call, timeout_ms >= LEAST_MS, "a timeout of at least 1 s") ||
        !require(call, catch_up_ms >= LEAST_MS, "a catch-up time of at least 1 s") ||
        !read_sandbox(call, given, &sandbox))
        return;
    const struct member members[] = {
        {"owner", json_string(call->caller.owner)},
        {"name", json_string(name)},
        {"actor", json_string(call->caller.name)},
        {"when", json_string(when)},
        {"zone", json_string(zone)},
        {"timeout_ms", value_of_count(timeout_ms)},
        {"retries", value_of_count(retries)},
        {"retry_delay_ms", value_of_count(retry_delay_ms)},
        {"catch_up_ms", value_of_count(catch_up_ms)},
        {"command", json_pack("{sO ss* ss*}", "argv", argv, "workdir", workdir, "user", user)},
        {"sandbox", sandbox},
    };
    json_auto_t *diary = value_of_members(members, COUNT_OF(members));
    struct plea *plea = plea_open(call, PETITION_ADD);
    if (!plea) return;
    plea->diary = json_incref(diary);
    if (diary)
        outfit_vet(call->service, diary, on_vetted, plea);
    else
        on_vetted(plea, &NO_MEMORY);
}

const struct route own_cron_routes[] = {
    {"POST", SCHEDULES, add, .access = FOR_KEYS, TAKES_JSON, .locus = NEW_SCHEDULE},
    {"GET", SCHEDULES, list, .access = FOR_KEYS, .locus = ALL_LISTS},
    {"GET", SCHEDULES "/*", get, .access = FOR_KEYS, .locus = AT_SCHEDULE},
    {"DELETE", SCHEDULES "/*", remove_schedule, .access = FOR_KEYS, .locus = AT_SCHEDULE},
    {"POST", SCHEDULES "/*/pause", pause_schedule, .access = FOR_KEYS, TAKES_JSON, .locus = AT_SCHEDULE},
    {"POST", SCHEDULES "/*/resume", resume_schedule, .access = FOR_KEYS, TAKES_JSON, .locus = AT_SCHEDULE},
    {"GET", SCHEDULES "/*/runs", list_runs, .access = FOR_KEYS, .locus = AT_SCHEDULE},
    {"POST", SCHEDULES "/*/runs", run_now, .access = FOR_KEYS, TAKES_JSON, .locus = AT_SCHEDULE},
    {0},
};
