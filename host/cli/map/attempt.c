/* Takes an item through its steps, again and again if it may.
 *
 * Any step can fail, lose the VM, or be cut short because the map stops. The steps that are left then say for
 * themselves whether they are still due, and the last one always is. */
#include "host/cli/map/berth.h"

#include "host/cli/library.h"
#include "host/cli/map/meter.h"
#include "host/cli/map/results.h"
#include "host/cli/status.h"

enum occasion {
    WHILE_SOUND, /* nothing has failed */
    AFTER_RUN,   /* the task has run, however it ended */
    ALWAYS,
};

static const struct step {
    berth_step *take;
    enum occasion occasion;
} steps[] = {
    {copies_clear, WHILE_SOUND},     {stay_vacate, WHILE_SOUND},           {stay_begin, WHILE_SOUND},
    {stay_outfit, WHILE_SOUND},      {stay_start_trace, WHILE_SOUND},      {copies_put_common, WHILE_SOUND},
    {copies_probe, WHILE_SOUND},     {copies_put_own, WHILE_SOUND},        {copies_write_files, WHILE_SOUND},
    {command_run_item, WHILE_SOUND}, {function_open_context, WHILE_SOUND}, {function_load, WHILE_SOUND},
    {function_call, WHILE_SOUND},    {function_check_value, WHILE_SOUND},  {copies_get, AFTER_RUN},
    {copies_sweep, AFTER_RUN},       {stay_finish_trace, AFTER_RUN},       {stay_leave, ALWAYS},
};

static bool is_due(const struct berth *berth, enum occasion occasion) {
    if (occasion == ALWAYS) return true;
    if (berth->is_abandoned) return false;
    if (occasion == WHILE_SOUND) return !item_has_failed(berth->item);
    return berth->item->last.has_run && berth->stay.sandbox;
}

static bool deserves_retry(const struct item *item) {
    const struct map_choices *choices = &item->settings.map;
    if (!item_has_failed(item) || item->attempts > choices->retries) return false;
    return item->last.outcome.result.reason == KILN_VM_LOST ||
           (choices->retries_failed && item->last.has_run);
}

static void conclude(struct berth *berth) {
    struct item *item = TAKE(berth->item);
    if (berth->is_abandoned) {
        item_free(item);
    } else if (deserves_retry(item)) {
        meter_note_retry(item);
        berth->stay.is_spent = berth->stay.sandbox;
        berth_run(berth, item);
    } else {
        meter_count(item);
        results_add(item);
    }
}

void berth_go_on(struct berth *berth) {
    for (; berth->step < COUNT_OF(steps); berth->step++, berth->round = 0) {
        const struct step *step = &steps[berth->step];
        if (is_due(berth, step->occasion) && step->take(berth, berth->round++)) return;
    }
    conclude(berth);
}

void berth_run(struct berth *berth, struct item *item) {
    berth->item = item;
    item_forget_attempt(item);
    item->attempts++;
    berth_start_over(berth);
}

void berth_start_over(struct berth *berth) {
    berth->step = berth->round = 0;
    berth_go_on(berth);
}

void berth_stop(struct berth *berth) {
    if (berth->item)
        berth->is_abandoned = steps[berth->step].occasion != ALWAYS || deserves_retry(berth->item);
    stay_end(berth);
}

/* ---- For the steps ---- */

static void on_chore(uv_work_t *work) {
    struct berth *berth = work->data;
    struct error err;
    if (berth->chore(berth->item, &err) < 0) item_fail(berth->item, KILN_FAILED, STATUS_FAILED, &err);
}

static void on_chore_done(uv_work_t *work, int status) {
    (void)status;
    berth_go_on(work->data);
}

bool berth_do_aside(struct berth *berth, item_chore *chore) {
    berth->chore = chore;
    berth->aside.data = berth;
    return uv_queue_work(uv_default_loop(), &berth->aside, on_chore, on_chore_done) == 0;
}

/* A task that was killed may have left its sandbox in any state. */
void berth_take_result(struct berth *berth, const struct kiln_result *result) {
    struct attempt *last = &berth->item->last;
    last->has_run = true;
    berth->stay.is_spent |= result->reason != KILN_EXITED;
    if (item_has_failed(berth->item)) return;
    last->outcome.result = *result;
    last->outcome.result.error = NULL;
    if (result->error) library_error(&last->outcome.error, result->error);
    grants_mask_text(last->outcome.error.message);
}

bool berth_refuse(struct berth *berth, const kiln_error *cause) {
    struct error err;
    library_error(&err, cause);
    item_fail(berth->item, cause->code == ESHUTDOWN ? KILN_VM_LOST : KILN_FAILED, STATUS_FAILED, &err);
    return false;
}

uint64_t berth_limit_ms(const struct berth *berth) {
    const struct settings *settings = &berth->item->settings;
    uint64_t timeout_ms = settings->job.timeout_ms;
    return timeout_ms ? timeout_ms + OR_DEFAULT(settings->sandbox.grace_ms, DEFAULT_GRACE_MS) : 0;
}
