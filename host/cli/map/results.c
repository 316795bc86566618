#include "host/cli/map/results.h"

#include "host/cli/map/meter.h"
#include "host/cli/map/spool.h"
#include "host/cli/outlet.h"
#include <uv.h>

#define MAX_QUEUED_ITEMS 64
#define MAX_QUEUED_BYTES MIB
#define BATCH_BYTES (256 * KIB) /* taken from the spool at a time */

/* While `is_busy`, this is the pool's. */
struct batch {
    struct list items;
    bool may_unspool, skips_gaps;
    struct buffer text;
    struct error failure;

    struct spool spool;
    uint64_t next_place;
    bool may_have_more; /* the spool may hold results whose turn has come */
};

static struct {
    struct journal *journal;
    struct outlet *outlet;
    bool is_ordered, has_ended, is_busy;
    struct list queue;
    size_t queued_count, queued_bytes;
    struct error failure;
    uv_work_t work;
    struct batch batch;
} results;

/* ---- On the pool ---- */

/* Whatever kept the task from giving its own verdict may be gone by the next run. */
static bool is_final(const struct item *item) {
    return item->last.has_run && item->last.outcome.result.reason != KILN_VM_LOST;
}

static int line_up(struct batch *batch, const struct item *item, struct error *err) {
    struct bytes result = buffer_bytes(&item->result);
    if (results.is_ordered && item->place != batch->next_place)
        return spool_add(&batch->spool, item->place, result, err);
    batch->next_place++;
    return buffer_append(&batch->text, result.data, result.len) < 0 ? error_no_memory(err) : 0;
}

/* A result that the journal cannot take is still worth printing. */
static void file_item(struct batch *batch, struct item *item) {
    struct error err;
    if (!item->is_replayed && item_write_result(item, &batch->failure) < 0) return;
    if (is_final(item) && journal_add(results.journal, item, &err) < 0) batch->failure = err;
    if (line_up(batch, item, &err) < 0) batch->failure = err;
}

static void unspool(struct batch *batch) {
    int status = 1;
    while (status > 0 && batch->may_unspool && batch->text.len < BATCH_BYTES) {
        uint64_t place = batch->skips_gaps ? INT64_MAX : batch->next_place;
        status = spool_take(&batch->spool, &place, &batch->text, &batch->failure);
        if (status > 0) batch->next_place = place;
    }
    batch->may_have_more = status > 0 && batch->spool.count > 0;
}

static void on_work(uv_work_t *work) {
    struct batch *batch = work->data;
    LIST_EACH (struct item, item, &batch->items, in_queue) {
        file_item(batch, item);
        item_free(item);
    }
    unspool(batch);
}

/* ---- On the loop ---- */

static void on_work_done(uv_work_t *work, int status);

static bool has_more_to_send(void) {
    const struct batch *batch = &results.batch;
    return batch->may_have_more || (results.has_ended && !batch->skips_gaps);
}

static void go_on(void) {
    errno = outlet_failure(results.outlet);
    if (errno && !results.failure.code) error_format_errno(&results.failure, "write the results");
    if (results.is_busy) return;

    struct batch *batch = &results.batch;
    batch->may_unspool = !outlet_is_full(results.outlet);
    if (list_is_empty(&results.queue) && !(batch->may_unspool && has_more_to_send())) return;
    list_move(&results.queue, &batch->items);
    results.queued_count = results.queued_bytes = 0;
    batch->skips_gaps = results.has_ended;
    results.is_busy = true;
    results.work.data = batch;
    uv_queue_work(uv_default_loop(), &results.work, on_work, on_work_done);
}

static void on_work_done(uv_work_t *work, int status) {
    (void)status;
    struct batch *batch = work->data;
    results.is_busy = false;
    if (!results.failure.code) results.failure = batch->failure;
    if (batch->text.len > 0) {
        meter_make_way(results.outlet);
        outlet_write(results.outlet, buffer_bytes(&batch->text).data, batch->text.len);
    }
    buffer_free(&batch->text);
    if (batch->skips_gaps && !batch->may_have_more) spool_close(&batch->spool);
    go_on();
}

int results_open(struct journal *journal, bool is_ordered, struct error *err) {
    results.journal = journal;
    results.is_ordered = is_ordered;
    list_init(&results.queue);
    if (!(results.outlet = outlet_open(STDOUT_FILENO, err))) return -1;
    outlets_watch(go_on);
    return 0;
}

void results_add(struct item *item) {
    list_append(&results.queue, &item->in_queue);
    results.queued_count++;
    results.queued_bytes += item_weight_bytes(item);
    go_on();
}

bool results_have_room(void) {
    return results.queued_count < MAX_QUEUED_ITEMS && results.queued_bytes < MAX_QUEUED_BYTES &&
           !outlet_is_full(results.outlet);
}

void results_end(void) {
    results.has_ended = true;
    go_on();
}

bool results_are_stored(void) {
    return !results.is_busy;
}

bool results_are_sent(void) {
    return !results.is_busy && !has_more_to_send();
}

const struct error *results_failure(void) {
    return results.failure.code ? &results.failure : NULL;
}
