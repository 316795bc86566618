/* The clerk's thread: it carries out orders in batches, and prunes between them.
 *
 * A patient writer stalls when the database is locked or full. Orders that nobody awaits then stay in line,
 * and are tried again. Those that somebody awaits fail, since none may overtake; lookups go on. */
#pragma once

#include "host/store/checkpointer.h"
#include "host/store/gap.h"
#include "host/store/order.h"

/* Set the first three and zero the rest. The database may be opened beforehand. */
struct writer {
    const char *home;
    const struct clerk_options *options;
    uv_async_t *wake; /* is sent to when orders are done */

    struct database database;
    struct checkpointer checkpointer;
    int log_pages;
    uint64_t pruned_ms;
    bool has_more_to_prune, has_unpruned_writes;
    pthread_t thread;
    _Atomic unsigned lock_wait_ms; /* is changed under the lock */

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    struct list waiting, done;
    bool is_busy, is_hurried, is_stopping;
    struct error stall; /* its code is 0 if there is none */
    bool is_stall_new;
    struct gap gap;
};

int writer_start(struct writer *writer, struct error *err);
/* An order that has failed already goes straight to those that are done. */
void writer_give(struct writer *writer, struct order *order);
void writer_take_done(struct writer *writer, struct list *done);
/* Gives the cause of a stall, once. */
bool writer_take_new_stall(struct writer *writer, struct error *cause);
/* From now on, orders wait only briefly. Returns whether it is stalled, and then gives the cause. */
bool writer_hurry(struct writer *writer, struct error *cause);
/* These block: until all orders are done or it has stalled, and until the thread has ended. */
void writer_drain(struct writer *writer);
void writer_stop(struct writer *writer);
