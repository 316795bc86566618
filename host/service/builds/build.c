/* A build goes through its phases in order, and after a failure or a cancel straight to the last.
 *
 *   QUEUED -> CLAIMING -> RUNNING -> ENDING
 *
 * Its log is saved before its record, so whoever sees that it has ended finds all of the log. */
#include "host/service/builds/build.h"

#include "host/build/client/builder.h"
#include "host/service/budgets/build_meter.h"
#include "host/service/budgets/ledger.h"
#include "host/service/builds/catalogue.h"
#include "host/service/builds/chronicle.h"
#include "host/service/builds/janitor.h"
#include "host/service/drain.h"
#include "host/service/webhook.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <inttypes.h>
#include <string.h>

#define MAX_OWN_BUILDS 32 /* under way, with those that wait their turn */
#define MAX_BUILDS 256
#define TICK_MS 1000 /* between claims for room, and then between looks at the disk */

enum phase { QUEUED, CLAIMING, RUNNING, ENDING };

struct build {
    struct yard *yard;
    struct list in_yard;
    json_t *template, *record, *task;
    const char *owner, *id;
    char key[KEY_NAME_BYTES + 1]; /* that is charged */
    struct build_meter *meter;    /* while it runs */
    enum phase phase;
    struct claim claim;
    struct alarm *deadline, *tick;
    struct builder *builder;
    struct chronicle chronicle;
    struct error why_cancelled;
    char reason[WORDS_BYTES]; /* empty unless it has failed */
    bool has_waited, has_run;
};

void failure_word(char words[static WORDS_BYTES], const struct error *failure) {
    snprintf(words, WORDS_BYTES, "%s%s%s", ERROR_WORDS(failure));
}

/* ---- Its end ---- */

void build_audit_end(const struct yard *yard, const json_t *record) {
    audit_end(yard->service->clerk, text_or_null(record, "id"), 0,
              json_pack("{s{ss ss*}}", "result", "reason", text_or_null(record, "status"), "message",
                        text_or_null(json_object_get(record, "reason"), "message")));
}

static void build_free(struct build *build) {
    struct service *service = build->yard->service;
    janitor_release(build->yard->janitor, build);
    list_remove(&build->in_yard);
    alarm_close(&build->deadline);
    alarm_close(&build->tick);
    log_free(&build->chronicle.log);
    json_decref(build->template);
    json_decref(build->record);
    json_decref(build->task);
    free(build);
    service_release(service);
}

static void on_stored(void *data, const struct error *failure) {
    struct build *build = data;
    if (failure) service_note(build->yard->service, "the build %s: %s", build->id, failure->message);
    build_free(build);
}

static void on_log_saved(void *data, const struct error *failure) {
    struct build *build = data;
    struct yard *yard = build->yard;
    if (failure) service_note(yard->service, "the build %s: %s", build->id, failure->message);
    if (!build->reason[0] && !template_is_listed(yard, build->template))
        failure_word(build->reason, &build->why_cancelled);
    if (build->reason[0]) {
        record_fail(build->template, build->record, build->reason, build->chronicle.step);
        if (build->has_run) janitor_remove_image(yard->janitor, build->id);
    } else {
        record_succeed(build->template, build->record);
    }
    build_audit_end(yard, build->record);
    webhook_send(yard->service, "build.ended",
                 json_pack("{ss ss ss ss ss}", "build", build->id, "owner", build->owner, "key", build->key,
                           "template", text_or_null(build->template, "name"), "status",
                           text_or_null(build->record, "status")));
    template_store(yard, build->template, on_stored, build);
}

/* A client shows the reason and seldom the log, so the reason has the refusal that may be the cause. */
static void word_reason(struct build *build, struct error failure) {
    const char *refusal = build->why_cancelled.code ? "" : build->chronicle.last_refusal;
    if (refusal[0]) failure.remedy[0] = '\0';
    failure_word(build->reason, &failure);
    size_t len = strlen(build->reason), cause_len = strcspn(refusal, ";");
    bool has_cause = cause_len == 0 || memmem(build->reason, len, refusal, cause_len);
    snprintf(build->reason + len, sizeof build->reason - len, "%s%s", has_cause ? "" : "; in that step, ",
             refusal + (has_cause ? cause_len : 0));
    yard_hide_folders(build->yard, build->reason);
}

static void end(struct build *build, const struct error *failure) {
    struct yard *yard = build->yard;
    build->phase = ENDING;
    alarm_stop(build->deadline);
    alarm_stop(build->tick);
    if (yard->usher) alarm_set(yard->usher, 0);
    if (failure) word_reason(build, *failure);
    chronicle_end(&build->chronicle, failure ? LEVEL_ERROR : LEVEL_INFO,
                  failure ? build->reason : "The template is ready");
    log_save(yard, build->id, &build->chronicle.log, on_log_saved, build);
}

static void cancel(struct build *build, const struct error *why) {
    if (!build->why_cancelled.code) build->why_cancelled = *why;
    if (build->phase == RUNNING) {
        builder_cancel(build->builder);
    } else if (build->phase != ENDING) {
        admission_withdraw(&build->yard->service->admission, &build->claim);
        end(build, why);
    }
}

void builds_cancel(struct yard *yard, const json_t *template, const struct error *why) {
    LIST_EACH (struct build, build, &yard->builds, in_yard)
        if (!template || build->template == template) cancel(build, why);
}

static void on_deadline(void *data) {
    struct build *build = data;
    struct error late;
    error_format(&late, ETIMEDOUT, "the build has reached its limit of %g s (--build-timeout)%s",
                 (double)build->yard->service->terms->builds.timeout_ms / 1000,
                 build->phase == CLAIMING ? ", and the server had no room for it" : "");
    error_format_remedy(&late, "build it again, which goes on from the steps that are cached");
    cancel(build, &late);
}

/* ---- Running ---- */

static void on_event(void *data, json_t *event) {
    struct build *build = data;
    chronicle_hear(&build->chronicle, event);
    if (says(event, "kind", "connection") && number_at(event, "passage") == KILN_DISCONNECTED)
        build_meter_add_egress(build->meter, (uint64_t)number_at(event, "sent_bytes"));
}

static void on_builder_done(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct build *build = data;
    build_meter_close(TAKE(build->meter));
    admission_give_back(&build->yard->service->admission, build->claim.room);
    end(build, failure && build->why_cancelled.code ? &build->why_cancelled : failure);
}

static void run(struct build *build) {
    static const struct builder_events events = {on_event, on_builder_done};
    struct service *service = build->yard->service;
    struct error err;
    build->phase = RUNNING;
    if (builder_start(service->loop, service->broker, build->task, &events, build, &build->builder, &err) ==
        0) {
        build->has_run = true;
        build->meter = build_meter_open(service, build->key, build->owner, builder_pid(build->builder),
                                        (uint64_t)number_at(build->task, "memory_bytes"));
        alarm_set(build->tick, TICK_MS);
        return;
    }
    service_note(service, "%s", err.message);
    on_builder_done(
        build, NULL,
        &(struct error){EIO, "the server cannot run its builder", "its log tells the operator why"});
}

/* Nobody's request hangs on a build, so it goes on waiting where a sandbox would be turned away. */
static void on_decided(struct claim *claim, const struct error *refusal) {
    struct build *build = CONTAINER_OF(claim, struct build, claim);
    if (!refusal) {
        run(build);
    } else if (refusal->code != EAGAIN) {
        end(build, refusal);
    } else {
        if (!build->has_waited)
            chronicle_say(&build->chronicle, LEVEL_WARN, "kiln: %s; the build waits on", refusal->message);
        build->has_waited = true;
        alarm_set(build->tick, TICK_MS);
    }
}

static void claim_room(struct build *build) {
    struct service *service = build->yard->service;
    build->claim = (struct claim){room_for(1, (uint64_t)number_at(build->task, "cpus"),
                                           (uint64_t)number_at(build->task, "memory_bytes"),
                                           (uint64_t)number_at(build->task, "disk_bytes")),
                                  build->owner, uv_now(service->loop), .on_decided = on_decided};
    admission_ask(&service->admission, &build->claim);
}

/* Its layers and what it pulls lie outside the room that it was given. */
static void on_tick(void *data) {
    struct build *build = data;
    struct error err;
    build_meter_read(build->meter);
    if (build->phase == CLAIMING)
        claim_room(build);
    else if (admission_check_disk(&build->yard->service->admission, &err) < 0 ||
             ledger_check_day(build->yard->service, build->key, &err) < 0)
        cancel(build, &err);
    else
        alarm_set(build->tick, TICK_MS);
}

/* ---- Turns ---- */

/* With no owner, everyone's. */
static size_t count_builds(struct yard *yard, const char *owner, enum phase first, enum phase last) {
    size_t count = 0;
    LIST_EACH (struct build, build, &yard->builds, in_yard)
        count +=
            build->phase >= first && build->phase <= last && (!owner || strcmp(build->owner, owner) == 0);
    return count;
}

/* The oldest of the owner who has the fewest running. */
static struct build *next_in_turn(struct yard *yard) {
    struct build *next = NULL;
    size_t fewest = SIZE_MAX;
    if (count_builds(yard, NULL, CLAIMING, RUNNING) >= yard->service->terms->builds.max_running) return NULL;
    LIST_EACH (struct build, build, &yard->builds, in_yard) {
        size_t running =
            build->phase == QUEUED ? count_builds(yard, build->owner, CLAIMING, RUNNING) : SIZE_MAX;
        if (running >= fewest) continue;
        fewest = running;
        next = build;
    }
    return next;
}

void builds_take_turns(void *yard) {
    for (struct build *build; (build = next_in_turn(yard));) {
        build->phase = CLAIMING;
        alarm_set(build->deadline, build->yard->service->terms->builds.timeout_ms);
        claim_room(build);
    }
}

/* ---- Its start ---- */

static int check_start(struct yard *yard, const char *owner, const json_t *record, struct error *err) {
    if (!says(record, "status", STATUS_WAITING)) {
        error_format(err, EBUSY, "the build %s has been started already, or has ended",
                     text_or_null(record, "id"));
        return error_remedy(err, "ask for a new one");
    }
    if (count_builds(yard, owner, QUEUED, ENDING) < MAX_OWN_BUILDS &&
        count_builds(yard, NULL, QUEUED, ENDING) < MAX_BUILDS)
        return yard_check_open(yard, err);
    error_format(err, EAGAIN, "the server has %d builds under way for each owner at most, and %d in all",
                 MAX_OWN_BUILDS, MAX_BUILDS);
    return error_remedy(err, "try again when one has ended");
}

static void audit_start(const struct build *build, const struct recipe *recipe, const char *actor) {
    struct clerk *clerk = build->yard->service->clerk;
    if (recipe->login) audit_mask(clerk, build->id, strchr(recipe->login, ':') + 1);
    json_t *detail = json_pack("{sO sO sO sO}", "tags", json_object_get(build->record, "tags"), "cpus",
                               json_object_get(build->task, "cpus"), "memory_bytes",
                               json_object_get(build->task, "memory_bytes"), "disk_bytes",
                               json_object_get(build->task, "disk_bytes"));
    json_object_update(detail, json_object_get(build->task, "template"));
    audit_record(clerk, &(struct audit_event){BUILD_KIND, build->owner, actor, build->id,
                                              .text = text_or_null(build->template, "name"), .detail = detail,
                                              .is_open = true});
}

static struct build *build_new(struct yard *yard, json_t *template, json_t *record) {
    struct build *build = malloc(sizeof *build);
    if (!build) return NULL;
    *build = (struct build){yard,
                            .template = json_incref(template),
                            .record = json_incref(record),
                            .owner = text_or_null(template, "owner"),
                            .id = text_or_null(record, "id"),
                            .deadline = alarm_open(yard->service->loop, on_deadline, build),
                            .tick = alarm_open(yard->service->loop, on_tick, build)};
    service_hold(yard->service);
    if (!build->deadline || !build->tick) build_free(TAKE(build));
    return build;
}

int build_start(struct yard *yard, json_t *template, json_t *record, const struct recipe *recipe,
                const char *actor, struct error *err) {
    static const char *const sizes[] = {"cpus", "memory_bytes", "disk_bytes"};
    if (check_start(yard, text_or_null(template, "owner"), record, err) < 0 ||
        service_check_open(yard->service, false, err) < 0 || ledger_check(yard->service, actor, 0, err) < 0)
        return -1;
    struct build *build = build_new(yard, template, record);
    if (!build) return error_no_memory(err);
    snprintf(build->key, sizeof build->key, "%s", actor);
    if (!(build->task = recipe_to_task(yard, build->owner, recipe, record, build, err))) {
        build_free(build);
        return -1;
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        member_set_number(record, sizes[i], number_at(build->task, sizes[i]));
    record_set_status(template, record, STATUS_BUILDING);
    audit_start(build, recipe, actor);
    chronicle_open(&build->chronicle, yard, build->owner, build->id, json_array_size(recipe->steps));
    if (count_builds(yard, NULL, QUEUED, RUNNING) >= yard->service->terms->builds.max_running)
        chronicle_say(&build->chronicle, LEVEL_INFO, "kiln: waiting for other builds to end (--max-builds)");
    list_append(&yard->builds, &build->in_yard);
    alarm_set(yard->usher, 0);
    return 0;
}

const struct build_log *build_find_log(struct yard *yard, const json_t *record) {
    LIST_EACH (struct build, build, &yard->builds, in_yard)
        if (build->record == record) return &build->chronicle.log;
    return NULL;
}
