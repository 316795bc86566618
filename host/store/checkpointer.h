/* Moves the write-ahead log into the database from a thread of its own, as that is where the syncs are. */
#pragma once

#include "protocol/base/error.h"
#include <pthread.h>
#include <stdbool.h>

struct checkpointer {
    const char *home;
    pthread_t thread;
    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    bool is_wanted, is_busy, is_stopping;
};

int checkpointer_start(struct checkpointer *checkpointer, const char *home, struct error *err);
/* For the writer, between transactions. Blocks only when the log has grown far too long. */
void checkpointer_tend(struct checkpointer *checkpointer, int log_pages);
void checkpointer_stop(struct checkpointer *checkpointer);
