/* The venue of a map that has its sandboxes from a server.
 *
 * The server is only ever asked for a short lifetime, so a map that is killed leaves nothing for long. The
 * renewals also find a sandbox that has fallen silent. An item's own lifetime is kept here. */
#include "host/cli/map/rental.h"

#include "host/cli/interrupt.h"
#include "host/cli/map/meter.h"
#include "host/cli/remote/ask.h"
#include "host/cli/remote/network_body.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/disk/members.h"
#include "host/loop/handles.h"
#include "host/service/volumes/catalogue.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"

#define TERM_MS 60000
#define RENEWAL_MS 15000
#define ANSWER_MS 20000
#define SERVER_PATIENCE_MS 60000 /* for a server that is away, before the map stops */
#define QUEUED_MS 5000           /* a start that takes this long may be in the server's queue */
#define PARTING_MS 1500          /* for each request of a map that stops */
#define FALLBACK_CPUS 4
#define SURVEY_PAUSE_MS 1000

static struct { bool has_had_sandbox, has_said_full; } server;

static void say_full(const struct settings *settings, const struct error *refusal) {
    if (server.has_said_full || settings->quiet) return;
    server.has_said_full = true;
    meter_clear();
    say("waiting for the server: %s", refusal->message);
}

/* ---- Before the first item ---- */

static int count_cpus(const struct settings *settings, uint64_t *cpus, struct error *err) {
    const struct request request = {"GET", "/kiln/v1/nodes", .limit_ms = SERVER_PATIENCE_MS};
    AUTO(call_close) struct call call = {0};
    json_auto_t *nodes = NULL;
    while (call_start(&call, &request, err) < 0 || call_finish_json(&call, &nodes, err) < 0) {
        if (call.status == 404 && err->code == ENOENT) return 0; /* a server from before there were nodes */
        if (call.status != 429 && call.status != 503) return -1;
        say_full(settings, err);
        uv_sleep(SURVEY_PAUSE_MS);
    }
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        if (says(node, "state", "ready")) *cpus += MIN(count_at(node, "cpus"), UINT32_MAX);
    }
    return 0;
}

/* Only the server knows a template's sizes, and it keeps out what does not fit. */
static int measure(struct site *site, struct kiln_sandbox_options *options, struct error *err) {
    (void)site, (void)options, (void)err;
    return 0;
}

static int survey(struct site *site, struct kiln_sandbox_options *sized, struct capacity *capacity,
                  struct error *err) {
    const struct settings *settings = site->task->settings;
    AUTO(body_free) struct body trial = {0};
    uint64_t cpus = 0;
    if (network_body_leases(&trial, settings, err) < 0 || count_cpus(settings, &cpus, err) < 0) return -1;
    *capacity = (struct capacity){OR_DEFAULT(cpus, FALLBACK_CPUS), UINT64_MAX};
    sized->cpus = OR_DEFAULT(sized->cpus, 1);
    return 0;
}

/* ---- A sandbox's end ---- */

static struct rental *rental_of(struct dealing *dealing) {
    return CONTAINER_OF(dealing, struct rental, dealing);
}

static bool is_map_stopping(const struct rental *rental) {
    return interrupt_received() || rental->berth->site->failure.code;
}

static void rental_free(struct rental *rental) {
    dealing_close(&rental->dealing);
    alarm_close(&rental->renewal);
    alarm_close(&rental->lifetime);
    free(rental);
}

static void vanish(struct rental *rental) {
    struct berth *berth = rental->berth;
    rental_free(rental);
    stay_note_end(berth);
}

/* One that could not be killed ends with its term. */
static void on_killed(struct dealing *dealing) {
    vanish(rental_of(dealing));
}

static void kill_sandbox(struct rental *rental) {
    static const struct dealing_events events = {.on_end = on_killed};
    rental->dealing = (struct dealing){&events,
                                       {"DELETE", E2B_SANDBOX, {rental->id}, .limit_ms = ANSWER_MS},
                                       .patience_ms = RENTAL_PATIENCE_MS,
                                       .is_repeatable = true};
    struct error ignored;
    if (dealing_start(&rental->dealing, &ignored) < 0) alarm_set(rental->renewal, 0);
    if (is_map_stopping(rental)) dealing_hurry(&rental->dealing, PARTING_MS);
}

void rental_note_leaving(struct rental *rental) {
    if (rental->state == RENTAL_ENDING && !rental->stint && !dealing_is_open(&rental->dealing))
        kill_sandbox(rental);
}

/* The server kills a sandbox whose creator has left, but not one whose reply is on its way: so that is
 * awaited for a moment. */
static void end(struct berth *berth) {
    struct rental *rental = berth->stay.sandbox;
    if (rental->state == RENTAL_READY) {
        rental->state = RENTAL_ENDING;
        alarm_stop(rental->renewal);
        alarm_stop(rental->lifetime);
        dealing_close(&rental->dealing);
        rental_lose(rental, KILN_CANCELLED, &(struct error){ECANCELED, "the map has stopped", ""});
        rental_note_leaving(rental);
    } else if (rental->state == RENTAL_WANTED && !dealing_is_open(&rental->dealing)) {
        alarm_set(rental->renewal, 0);
    } else if (rental->state == RENTAL_WANTED || is_map_stopping(rental)) {
        dealing_hurry(&rental->dealing, PARTING_MS);
    }
}

void rental_lose(struct rental *rental, enum kiln_reason reason, const struct error *err) {
    struct berth *berth = rental->berth;
    if (rental->loss.code) return;
    rental->loss = *err;
    berth->stay.is_spent = true;
    if (rental->stint) stint_fail(rental->stint, reason, err);
    if (!berth->item) stay_end(berth);
}

/* ---- Its times ---- */

static void on_lifetime(void *rental) {
    rental_lose(
        rental, KILN_LIFETIME,
        &(struct error){ETIME, "the sandbox reached the end of its lifetime", "give it a longer lifetime"});
}

static int set_lifetime(struct berth *berth) {
    struct rental *rental = berth->stay.sandbox;
    uint64_t lifetime_ms = berth->item->settings.sandbox.lifetime_ms;
    if (lifetime_ms) alarm_set(rental->lifetime, lifetime_ms);
    return rental->loss.code ? -1 : 0;
}

static void on_renewed(struct dealing *dealing) {
    struct rental *rental = rental_of(dealing);
    struct error failure = dealing->call.failure;
    dealing_close(dealing);
    if (failure.code)
        rental_lose(rental, KILN_VM_LOST, &failure);
    else
        alarm_set(rental->renewal, RENEWAL_MS);
}

static void renew(struct rental *rental) {
    static const struct dealing_events events = {.on_end = on_renewed};
    struct dealing *dealing = &rental->dealing;
    *dealing = (struct dealing){
        &events,
        {"POST", SANDBOX "/lifetime", {rental->id}, .body = &dealing->body, .limit_ms = RENTAL_PATIENCE_MS},
        .patience_ms = RENTAL_PATIENCE_MS,
        .is_repeatable = true};
    body_count(&dealing->body, "lifetime_ms", TERM_MS);
    struct error err;
    if (dealing_start(dealing, &err) < 0) rental_lose(rental, KILN_FAILED, &err);
}

/* ---- Its beginning ---- */

static void give_up(struct rental *rental, enum kiln_reason reason, const struct error *err) {
    item_fail(rental->berth->item, reason, STATUS_FAILED, err);
    rental->berth->stay.is_awaited = true;
    vanish(rental);
}

/* For one that is not ready, this ring stands in for an answer that will never come. */
static void on_renewal(void *data) {
    struct rental *rental = data;
    if (rental->state == RENTAL_READY)
        renew(rental);
    else if (rental->state == RENTAL_WANTED)
        give_up(rental, KILN_FAILED, &rental->berth->site->failure);
    else
        vanish(rental);
}

/* Whether every other item would fare the same. */
static bool is_hopeless(const struct rental *rental) {
    const struct dealing *dealing = &rental->dealing;
    int status = dealing->call.status;
    bool is_commands_fault = !server.has_had_sandbox && !rental->berth->item->settings.map.with_settings;
    return dealing_is_broken(dealing) || status == 401 ||
           (is_commands_fault && (status < 500 || status == 501));
}

static void take_refusal(struct rental *rental, struct error err) {
    struct berth *berth = rental->berth;
    int status = rental->dealing.call.status;
    if (berth->is_abandoned || !is_hopeless(rental)) {
        give_up(rental, status == 500 || status == 502 || status == 504 ? KILN_VM_LOST : KILN_FAILED, &err);
        return;
    }
    /* The item has no result then, and waits for the map to stop. */
    if (!berth->site->failure.code) berth->site->failure = err;
    dealing_close(&rental->dealing);
}

static void on_created(struct dealing *dealing) {
    struct rental *rental = rental_of(dealing);
    struct berth *berth = rental->berth;
    json_auto_t *sandbox = dealing_reply(dealing);
    berth->stay.overdue_ms = 0;
    if (text_format(rental->id, sizeof rental->id, "%s", text_at(sandbox, "id")) < 0 || !rental->id[0]) {
        static const struct error strange = {EPROTO, "the server's reply names no sandbox",
                                             "check that KILN_URL is the address of `kiln serve`"};
        take_refusal(rental, dealing->call.failure.code ? dealing->call.failure : strange);
        return;
    }
    server.has_had_sandbox = true;
    snprintf(rental->origin, sizeof rental->origin, "%s", text_at(sandbox, "origin"));
    rental->disk_bytes = count_at(sandbox, "disk_bytes");
    rental->state = RENTAL_READY;
    dealing_close(dealing);
    alarm_set(rental->renewal, RENEWAL_MS);
    set_lifetime(berth);
    berth_go_on(berth);
}

static void on_full(struct dealing *dealing) {
    struct berth *berth = rental_of(dealing)->berth;
    berth->stay.overdue_ms = monotonic_ms();
    say_full(berth->site->task->settings, &dealing->call.failure);
}

static int describe(struct body *body, const struct berth *berth, struct error *err) {
    const struct settings *common = berth->site->task->settings;
    const struct kiln_sandbox_options *sandbox = &berth->item->settings.sandbox;
    body_text(body, "template", OR_DEFAULT(sandbox->snapshot, sandbox->image));
    body_count(body, "cpus", sandbox->cpus);
    body_count(body, "memory_bytes", sandbox->memory_bytes);
    body_count(body, "disk_bytes", sandbox->disk_bytes);
    body_text(body, "devices", sandbox->devices);
    body_flag(body, "cold", sandbox->flags & KILN_SANDBOX_COLD);
    body_flag(body, "trace", common->traces);
    body_count(body, "lifetime_ms", TERM_MS);
    body_pairs(body, "metadata", (const char *const[]){"creator=kiln map", NULL});
    if (common->mounts.count) body_value(body, "volumes", value_of_mounts(common->mounts.list));
    /* A map's sandbox has no network unless it asks, where a server's default is all that it may give. */
    if (!berth->site->permit.plan.bridge) body_value(body, "network", json_pack("{s[]}", "allow"));
    return network_body_describe(body, common, err);
}

static int create(struct berth *berth, kiln_error *cause) {
    static const struct dealing_events events = {.on_end = on_created, .on_full = on_full};
    struct rental *rental = calloc(1, sizeof *rental);
    struct error err = NO_MEMORY;
    if (!rental) return stint_refuse(cause, &err);
    struct dealing *dealing = &rental->dealing;
    *dealing = (struct dealing){&events,
                                {"POST", SANDBOXES, .body = &dealing->body},
                                .patience_ms = SERVER_PATIENCE_MS,
                                .is_repeatable = true,
                                .waits_out_503 = true};
    rental->berth = berth;
    if (!(rental->renewal = alarm_open(uv_default_loop(), on_renewal, rental)) ||
        !(rental->lifetime = alarm_open(uv_default_loop(), on_lifetime, rental)) ||
        describe(&dealing->body, berth, &err) < 0 || dealing_start(dealing, &err) < 0) {
        rental_free(rental);
        return stint_refuse(cause, &err);
    }
    berth->stay.sandbox = rental;
    berth->stay.overdue_ms = monotonic_ms() + QUEUED_MS;
    return 0;
}

static bool await_sandbox(struct berth *berth, size_t round) {
    (void)round;
    const struct rental *rental = berth->stay.sandbox;
    struct attempt *last = &berth->item->last;
    if (rental->state == RENTAL_WANTED) return true;
    snprintf(last->sandbox, sizeof last->sandbox, "%s", rental->id);
    snprintf(last->outcome.origin, sizeof last->outcome.origin, "%s", rental->origin);
    return false;
}

const struct venue venue_server = {
    .make_permit = permit_make_for_server,
    .open = survey,
    .measure = measure,
    .create = create,
    .outfit = await_sandbox,
    .set_lifetime = set_lifetime,
    .end = end,
    .run_command = stint_command,
    .use_file = stint_file,
    .open_context = stint_context,
    .run_cell = stint_cell,
};
