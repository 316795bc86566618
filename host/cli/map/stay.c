/* The life of a berth's sandbox, which serves items for as long as they are of its kind and leave it sound.
 */
#include "host/cli/map/berth.h"

#include "host/loop/handles.h"
#include "host/store/audit_trace.h"
#include "host/store/values.h"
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

/* A step before the task may have failed without knowing that this was why. */
void stay_note_loss(struct berth *berth, const struct kiln_sandbox_end *end) {
    if (!berth->stay.is_awaited) return;
    struct attempt *last = &berth->item->last;
    struct outcome *outcome = &last->outcome;
    if (outcome->result.reason == KILN_FAILED && !last->has_run && end->reason == KILN_VM_LOST)
        outcome->result.reason = KILN_VM_LOST;
    if (outcome->result.reason == KILN_VM_LOST && end->console[0]) outcome->console = strdup(end->console);
    if (outcome->console) grants_mask_text(outcome->console);
}

void stay_note_end(struct berth *berth) {
    bool is_awaited = berth->stay.is_awaited;
    free(berth->stay.kind);
    berth->stay = (struct stay){0};
    if (is_awaited) berth_go_on(berth);
}

void stay_end(struct berth *berth) {
    if (!berth->stay.sandbox) return;
    berth->stay.is_spent = true;
    berth->site->venue->end(berth);
}

static bool await_end(struct berth *berth) {
    stay_end(berth);
    return berth->stay.is_awaited = berth->stay.sandbox;
}

/* Each item has the whole lifetime. Setting that also finds a sandbox that has died while it was idle. */
bool stay_vacate(struct berth *berth, size_t round) {
    (void)round;
    if (stay_suits(berth, berth->item) && berth->site->venue->set_lifetime(berth) == 0) return false;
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

bool stay_begin(struct berth *berth, size_t round) {
    (void)round;
    kiln_error cause;
    if (berth->stay.sandbox) return false;
    if (berth->site->venue->create(berth, &cause) < 0) return berth_refuse(berth, &cause);
    berth->stay.kind = describe_kind(berth->item);
    berth->stay.memory_bytes = berth->item->settings.sandbox.memory_bytes;
    return false;
}

bool stay_outfit(struct berth *berth, size_t round) {
    return berth->site->venue->outfit(berth, round);
}

/* ---- Its trace ---- */

static bool is_traced(const struct berth *berth) {
    const struct settings *settings = berth->site->task->settings;
    return settings->traces && (berth->site->logbook.clerk || settings->map.uses_server);
}

static void go_on(void *berth) {
    berth_go_on(berth);
}

/* A server starts the trace with the sandbox. */
bool stay_start_trace(struct berth *berth, size_t round) {
    if (!is_traced(berth) || !berth->site->logbook.clerk || round > 0 || berth->stay.item_count > 0)
        return false;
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
        kiln_error ignored;
        return berth->site->venue->use_file(berth, FILE_STAT, &options, &ignored) == 0;
    }
    if (!berth->pause && !(berth->pause = alarm_open(uv_default_loop(), go_on, berth))) return false;
    alarm_set(berth->pause, TRACE_LAG_MS);
    return true;
}
