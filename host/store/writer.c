#include "host/store/writer.h"

#include "host/loop/thread.h"
#include "host/store/prune.h"
#include "protocol/base/io.h"

/* A batch is answered as a whole, and holds the lock against other processes. */
#define BATCH_BYTES (256 * KIB)

#define STALLED_WAIT_MS 100 /* for the lock, and between tries */
#define HURRIED_WAIT_MS 2000

#define PRUNE_GAP_MS 5 /* lets other processes have the lock */
#define PRUNE_AFTER_WRITES_MS 1000
#define PRUNE_WHEN_IDLE_MS 60000

static int on_commit(void *data, sqlite3 *connection, const char *name, int log_pages) {
    (void)connection, (void)name;
    ((struct writer *)data)->log_pages = log_pages;
    return SQLITE_OK;
}

static int connect_database(struct writer *writer, struct error *err) {
    if (!writer->database.connection && database_open(&writer->database, writer->home, err) < 0) return -1;
    /* This takes the place of SQLite's own hook, which would make checkpoints on this thread. */
    sqlite3_wal_hook(writer->database.connection, on_commit, writer);
    writer->database.lock_wait_ms = &writer->lock_wait_ms;
    return 0;
}

/* ---- Batches ---- */

static int begin(struct writer *writer, struct error *err) {
    if (connect_database(writer, err) < 0) return -1;
    database_run(&writer->database, "BEGIN IMMEDIATE", NULL);
    return database_check(&writer->database, err);
}

/* Carries out the orders from `first` up to `end`, in the transaction that has begun. */
static int commit(struct writer *writer, struct list *first, const struct list *end, struct error *err) {
    for (struct list *node = first; node != end; node = node->next) {
        struct order *order = CONTAINER_OF(node, struct order, in_queue);
        if (order->kind->carry_out) order->kind->carry_out(order, &writer->database);
    }
    database_run(&writer->database, "COMMIT", NULL);
    return database_check(&writer->database, err);
}

static bool stalls(const struct writer *writer, const struct error *failure) {
    return writer->options->is_patient && (failure->code == EBUSY || failure->code == ENOSPC);
}

static bool needs_transaction(struct list *batch) {
    LIST_EACH (struct order, order, batch, in_queue)
        if (order->kind->carry_out) return true;
    return false;
}

/* When a batch fails, each order is tried alone: a small one may fit where the whole did not. Returns the
 * order at which it has stalled, and then sets `err`; or NULL. */
static struct order *carry_out(struct writer *writer, struct list *batch, struct error *err) {
    if (!needs_transaction(batch)) return NULL;
    bool can_begin = begin(writer, err) == 0;
    if (can_begin && commit(writer, batch->next, batch, err) == 0) return NULL;
    LIST_EACH (struct order, order, batch, in_queue) {
        if (!order->kind->carry_out) continue;
        can_begin = can_begin && begin(writer, err) == 0;
        if (can_begin && commit(writer, &order->in_queue, order->in_queue.next, err) == 0) continue;
        if (stalls(writer, err)) return order;
        order->failure = *err;
    }
    return NULL;
}

/* ---- Stalls and losses. All but the last are for under the lock. ---- */

static bool is_awaited(const struct order *order) {
    return order->done || order->is_answered_by_finish;
}

static void put_with_done(struct writer *writer, struct order *order) {
    if (order->failure.code && !is_awaited(order) && writer->options->is_patient)
        gap_widen(&writer->gap, &order->failure);
    list_append(&writer->done, &order->in_queue);
}

static void set_lock_wait(struct writer *writer) {
    writer->lock_wait_ms = writer->stall.code ? STALLED_WAIT_MS : writer->is_hurried ? HURRIED_WAIT_MS : 0;
}

/* Puts the rest of a batch back at the head of the line, and takes out of the line all that cannot wait. */
static void stall(struct writer *writer, struct list *rest, const struct error *cause) {
    if (!writer->stall.code) writer->is_stall_new = true;
    writer->stall = *cause;
    while (!list_is_empty(&writer->waiting)) list_append(rest, list_pop(&writer->waiting));
    while (!list_is_empty(rest)) {
        struct order *order = CONTAINER_OF(list_pop(rest), struct order, in_queue);
        if (!order->kind->look_up && !is_awaited(order) && !writer->is_hurried) {
            list_append(&writer->waiting, &order->in_queue);
            continue;
        }
        if (!order->kind->look_up) order->failure = *cause;
        put_with_done(writer, order);
    }
}

/* If this fails too, the gap stays for the next time. */
static void record_gap(struct writer *writer) {
    pthread_mutex_lock(&writer->lock);
    struct gap gap = writer->gap;
    pthread_mutex_unlock(&writer->lock);
    struct error ignored;
    if (gap.count == 0 || connect_database(writer, &ignored) < 0) return;
    gap_write(&gap, &writer->database);
    if (database_check(&writer->database, &ignored) < 0) return;
    pthread_mutex_lock(&writer->lock);
    writer->gap.count -= gap.count;
    pthread_mutex_unlock(&writer->lock);
}

/* ---- Pruning ---- */

static uint64_t prune_due_ms(const struct writer *writer) {
    if (writer->has_more_to_prune) return writer->pruned_ms + PRUNE_GAP_MS;
    return writer->pruned_ms + (writer->has_unpruned_writes ? PRUNE_AFTER_WRITES_MS : PRUNE_WHEN_IDLE_MS);
}

/* A failure is not reported: orders meet the same cause. */
static void prune(struct writer *writer) {
    struct error ignored;
    bool has_more = false;
    if (connect_database(writer, &ignored) == 0) {
        if (!writer->has_more_to_prune) prune_end_orphans(&writer->database);
        has_more = prune_step(&writer->database, writer->options);
    }
    writer->has_more_to_prune = database_check(&writer->database, &ignored) == 0 && has_more;
    writer->has_unpruned_writes = false;
    writer->pruned_ms = monotonic_ms();
}

/* ---- The thread ---- */

/* Returns false when it is time to stop, and an empty batch when it is time to prune. */
static bool take_batch(struct writer *writer, struct list *batch) {
    uint64_t due_ms = prune_due_ms(writer);
    const struct timespec due = {(time_t)(due_ms / 1000), (long)(due_ms % 1000) * 1000000};
    pthread_mutex_lock(&writer->lock);
    while (list_is_empty(&writer->waiting) && !writer->is_stopping)
        if (pthread_cond_clockwait(&writer->changed, &writer->lock, CLOCK_MONOTONIC, &due) != 0) break;

    list_init(batch);
    for (size_t bytes = 0; bytes < BATCH_BYTES && !list_is_empty(&writer->waiting);) {
        list_append(batch, list_pop(&writer->waiting));
        bytes += CONTAINER_OF(batch->prev, struct order, in_queue)->weight_bytes;
    }
    writer->is_busy = !list_is_empty(batch);
    bool goes_on = writer->is_busy || !writer->is_stopping;
    pthread_mutex_unlock(&writer->lock);
    return goes_on;
}

static void hand_back(struct writer *writer, struct list *batch, const struct order *stalled,
                      const struct error *cause) {
    pthread_mutex_lock(&writer->lock);
    while (!list_is_empty(batch) && !(stalled && batch->next == &stalled->in_queue))
        put_with_done(writer, CONTAINER_OF(list_pop(batch), struct order, in_queue));
    if (stalled)
        stall(writer, batch, cause);
    else
        writer->stall.code = 0;
    set_lock_wait(writer);
    writer->is_busy = false;
    pthread_mutex_unlock(&writer->lock);
    pthread_cond_broadcast(&writer->changed);
    uv_async_send(writer->wake);
}

static void *keep_writing(void *data) {
    struct writer *writer = data;
    record_gap(writer);
    prune(writer);
    for (struct list batch; take_batch(writer, &batch);) {
        const struct order *stalled = NULL;
        if (!list_is_empty(&batch)) {
            struct error cause;
            stalled = carry_out(writer, &batch, &cause);
            hand_back(writer, &batch, stalled, &cause);
            writer->has_unpruned_writes = true;
        }
        if (stalled)
            usleep(STALLED_WAIT_MS * 1000);
        else
            record_gap(writer);
        if (writer->has_more_to_prune || monotonic_ms() >= prune_due_ms(writer)) prune(writer);
        checkpointer_tend(&writer->checkpointer, writer->log_pages);
        writer->log_pages = 0;
    }
    record_gap(writer);
    gap_leave(&writer->gap, writer->home);
    return NULL;
}

int writer_start(struct writer *writer, struct error *err) {
    writer->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    writer->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    list_init(&writer->waiting);
    list_init(&writer->done);
    if (checkpointer_start(&writer->checkpointer, writer->home, err) < 0) return -1;
    if (writer->options->is_patient) gap_inherit(&writer->gap, writer->home);
    if (thread_start(&writer->thread, keep_writing, writer, err) == 0) return 0;
    checkpointer_stop(&writer->checkpointer);
    return -1;
}

void writer_give(struct writer *writer, struct order *order) {
    bool has_failed = order->failure.code;
    pthread_mutex_lock(&writer->lock);
    if (has_failed)
        put_with_done(writer, order);
    else
        list_append(&writer->waiting, &order->in_queue);
    pthread_mutex_unlock(&writer->lock);
    if (has_failed)
        uv_async_send(writer->wake);
    else
        pthread_cond_broadcast(&writer->changed);
}

void writer_take_done(struct writer *writer, struct list *done) {
    pthread_mutex_lock(&writer->lock);
    list_move(&writer->done, done);
    pthread_mutex_unlock(&writer->lock);
}

bool writer_take_new_stall(struct writer *writer, struct error *cause) {
    pthread_mutex_lock(&writer->lock);
    bool is_new = writer->is_stall_new && writer->stall.code;
    if (is_new) *cause = writer->stall;
    writer->is_stall_new = false;
    pthread_mutex_unlock(&writer->lock);
    return is_new;
}

bool writer_hurry(struct writer *writer, struct error *cause) {
    pthread_mutex_lock(&writer->lock);
    writer->is_hurried = true;
    set_lock_wait(writer);
    *cause = writer->stall;
    bool is_stalled = cause->code && (writer->is_busy || !list_is_empty(&writer->waiting));
    pthread_mutex_unlock(&writer->lock);
    return is_stalled;
}

void writer_drain(struct writer *writer) {
    pthread_mutex_lock(&writer->lock);
    while (!writer->stall.code && (writer->is_busy || !list_is_empty(&writer->waiting)))
        pthread_cond_wait(&writer->changed, &writer->lock);
    pthread_mutex_unlock(&writer->lock);
}

void writer_stop(struct writer *writer) {
    pthread_mutex_lock(&writer->lock);
    writer->is_stopping = true;
    pthread_mutex_unlock(&writer->lock);
    pthread_cond_broadcast(&writer->changed);
    pthread_join(writer->thread, NULL);
    checkpointer_stop(&writer->checkpointer);
    database_close(&writer->database);
}
