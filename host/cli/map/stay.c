/* The life of a berth's sandbox, which serves items for as long as they are of its kind and leave it sound.
 */
#include "host/cli/map/berth.h"

#include "host/cli/map/meter.h"
#include "host/cli/status.h"
#include "host/loop/handles.h"
#include "host/store/audit_trace.h"
#include "host/store/values.h"
#include <inttypes.h>
#include <string.h>

#define TRACE_LAG_MS 50 /* a guest lets changes gather before it reports them */

/* A text that is the same for items that may share a sandbox. The user owns what was put, and a function's
 * interpreter has that user and folder. */
static char *describe_kind(const struct item *item) {
    const struct kiln_sandbox_options *sandbox = &item->settings.sandbox;
    const struct kiln_job_options *job = &item->settings.job;
    const char *workdir = item->settings.map.function ? job->workdir : NULL;
    json_auto_t *kind =
        json_pack("[oooooo IIIIIIII]", value_of_text(kiln_image_name(sandbox->image)),
                  value_of_text(sandbox->snapshot), value_of_text(sandbox->rootfs),
                  value_of_text(sandbox->backend), value_of_text(job->user), value_of_text(workdir),
                  sandbox->cpus, sandbox->memory_bytes, sandbox->disk_bytes, sandbox->disk_bytes_per_s,
                  sandbox->disk_ops_per_s, sandbox->grace_ms, sandbox->lifetime_ms, sandbox->flags);
    return json_dumps(kind, JSON_COMPACT);
}

bool stay_suits(const struct berth *berth, const struct item *item) {
    if (!berth->stay.sandbox || berth->stay.is_spent) return false;
    AUTO_FREE char *kind = describe_kind(item);
    return kind && berth->stay.kind && strcmp(kind, berth->stay.kind) == 0;
}

/* ---- Its end ---- */

static void log_end(struct berth *berth) {
    struct clerk *clerk = berth->site->logbook.clerk;
    kiln_sandbox *sandbox = berth->stay.sandbox;
    if (clerk)
        audit_end(clerk, kiln_sandbox_id(sandbox), 0,
                  json_pack("{so so}", "origin", value_of_text(kiln_sandbox_origin(sandbox)), "result",
                            value_of_result(&berth->stay.last_result)));
}

/* A step before the task may have failed without knowing that this was why. */
static void note_loss(struct attempt *last, const struct kiln_sandbox_end *end) {
    struct outcome *outcome = &last->outcome;
    if (outcome->result.reason == KILN_FAILED && !last->has_run && end->reason == KILN_VM_LOST)
        outcome->result.reason = KILN_VM_LOST;
    if (outcome->result.reason == KILN_VM_LOST && end->console[0]) outcome->console = strdup(end->console);
    if (outcome->console) grants_mask_text(outcome->console);
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    struct berth *berth = data;
    if (berth->outfit.is_pending) {
        item_fail(berth->item, KILN_FAILED, STATUS_FAILED, OUTFIT_TOO_LATE);
        berth->stay.is_awaited = true;
    }
    if (berth->stay.is_awaited) note_loss(&berth->item->last, end);
    log_end(berth);
    outfit_close(&berth->outfit);

    bool is_awaited = berth->stay.is_awaited;
    free(berth->stay.kind);
    berth->stay = (struct stay){0};
    if (is_awaited) berth_go_on(berth);
}

void stay_end(struct berth *berth) {
    if (!berth->stay.sandbox) return;
    berth->stay.is_spent = true;
    kiln_sandbox_close(berth->stay.sandbox);
}

static bool await_end(struct berth *berth) {
    stay_end(berth);
    return berth->stay.is_awaited = berth->stay.sandbox;
}

/* Each item has the whole lifetime. Setting that also finds a sandbox that has died while it was idle. */
bool stay_vacate(struct berth *berth, size_t round) {
    (void)round;
    const struct item *item = berth->item;
    if (stay_suits(berth, item) &&
        kiln_sandbox_set_lifetime(berth->stay.sandbox, item->settings.sandbox.lifetime_ms, NULL) == 0)
        return false;
    return await_end(berth);
}

bool stay_leave(struct berth *berth, size_t round) {
    (void)round;
    struct stay *stay = &berth->stay;
    struct attempt *last = &berth->item->last;
    if (!stay->sandbox) return false;
    if (!last->outcome.refused)
        last->outcome.refused = refusals_since(&berth->outfit.refusals, berth->refusal_mark);
    stay->last_result = last->outcome.result;
    stay->is_spent |= !last->has_run || last->outcome.result.reason == KILN_VM_LOST;
    stay->is_spent |= ++stay->item_count >= berth->item->settings.map.per_sandbox;
    return stay->is_spent && await_end(berth);
}

/* ---- Its beginning ---- */

static void log_beginning(struct berth *berth) {
    const struct kiln_sandbox_options *options = &berth->item->settings.sandbox;
    kiln_sandbox *sandbox = berth->stay.sandbox;
    json_t *detail =
        json_pack("{si ss sI sI sI}", "host_pid", getpid(), "backend", kiln_sandbox_backend(sandbox), "cpus",
                  options->cpus, "memory_bytes", options->memory_bytes, "disk_bytes", options->disk_bytes);
    logbook_record(&berth->site->logbook,
                   (struct audit_event){.kind = "sandbox",
                                        .sandbox = kiln_sandbox_id(sandbox),
                                        .text = options->rootfs ?: options->snapshot ?: options->image ?: "base",
                                        .detail = detail,
                                        .is_open = true});
}

static void note_origin(kiln_sandbox *sandbox, void *data) {
    struct outcome *outcome = &((struct berth *)data)->item->last.outcome;
    snprintf(outcome->origin, sizeof outcome->origin, "%s", kiln_sandbox_origin(sandbox));
}

static int create(struct berth *berth, kiln_error *cause) {
    struct kiln_sandbox_options options = berth->item->settings.sandbox;
    options.on_ready = note_origin;
    options.on_end = on_end;
    options.data = berth;
    if (kiln_sandbox_create(berth->site->broker, &options, &berth->stay.sandbox, cause) < 0) return -1;
    berth->stay.kind = describe_kind(berth->item);
    berth->stay.memory_bytes = options.memory_bytes;
    log_beginning(berth);
    return 0;
}

bool stay_begin(struct berth *berth, size_t round) {
    (void)round;
    kiln_error cause;
    if (berth->stay.sandbox)
        note_origin(berth->stay.sandbox, berth);
    else if (create(berth, &cause) < 0)
        return berth_refuse(berth, &cause);

    struct attempt *last = &berth->item->last;
    snprintf(last->sandbox, sizeof last->sandbox, "%s", kiln_sandbox_id(berth->stay.sandbox));
    snprintf(last->outcome.backend, sizeof last->outcome.backend, "%s",
             kiln_sandbox_backend(berth->stay.sandbox));
    /* It borrows the site's logbook, and so is never closed. */
    berth->log = (struct run_log){.logbook = berth->site->logbook, .settings = &berth->item->settings};
    memcpy(berth->log.sandbox, last->sandbox, sizeof last->sandbox);
    return false;
}

static void on_outfitted(void *data, const struct error *failure) {
    struct berth *berth = data;
    if (failure) item_fail(berth->item, KILN_FAILED, STATUS_FAILED, failure);
    berth_go_on(berth);
}

bool stay_outfit(struct berth *berth, size_t round) {
    struct outfit *outfit = &berth->outfit;
    berth->refusal_mark = outfit->refusals.mark;
    if (round > 0 || outfit->permit) return false;
    struct site *site = berth->site;
    *outfit = (struct outfit){&site->permit,
                              &site->logbook,
                              .runs_cells = !site->task->argv,
                              .user = berth->item->settings.job.user,
                              .make_way = meter_clear,
                              .on_ready = on_outfitted,
                              .data = berth};
    struct error err;
    if (outfit_open(outfit, site->broker, berth->stay.sandbox, &err) < 0)
        item_fail(berth->item, KILN_FAILED, STATUS_FAILED, &err);
    return outfit->is_pending;
}

/* ---- Its trace ---- */

static bool is_traced(const struct berth *berth) {
    return berth->site->task->settings->traces && berth->site->logbook.clerk;
}

static void go_on(void *berth) {
    berth_go_on(berth);
}

bool stay_start_trace(struct berth *berth, size_t round) {
    if (!is_traced(berth) || round > 0 || berth->stay.item_count > 0) return false;
    kiln_error cause;
    return audit_trace_then(berth->site->logbook.clerk, berth->stay.sandbox, NULL, go_on, berth, &cause) ==
               0 ||
           berth_refuse(berth, &cause);
}

static void on_trace_told(kiln_job *job, const struct kiln_result *result, void *berth) {
    (void)job, (void)result;
    berth_go_on(berth);
}

/* The tracer runs ahead of all jobs, so by the end of one more it has told of what came before. */
bool stay_finish_trace(struct berth *berth, size_t round) {
    if (!is_traced(berth) || round > 1) return false;
    if (round == 1) {
        const struct kiln_file_options options = {sizeof options, "/", .timeout_ms = DEFAULT_GRACE_MS,
                                                  .on_done = on_trace_told, .data = berth};
        return kiln_file_stat(berth->stay.sandbox, &options, NULL, NULL) == 0;
    }
    if (!berth->pause && !(berth->pause = alarm_open(uv_default_loop(), go_on, berth))) return false;
    alarm_set(berth->pause, TRACE_LAG_MS);
    return true;
}
