#include "host/store/checkpointer.h"

#include "host/loop/thread.h"
#include "host/store/database.h"
#include "host/store/schema.h"

#define DUE_PAGES 1000
/* The log starts anew only once all of it has been moved, which a writer that never rests would prevent. */
#define OVERDUE_PAGES 16000

/* A failure is not reported: the log then grows, and the writer meets the same cause. */
static void make_checkpoint(const char *home) {
    AUTO(database_close) struct database database;
    struct error ignored;
    int pages, moved;
    if (database_open(&database, home, &ignored) < 0 ||
        sqlite3_wal_checkpoint_v2(database.connection, NULL, SQLITE_CHECKPOINT_PASSIVE, &pages, &moved) !=
            SQLITE_OK)
        return;
    /* The commit that starts the log anew syncs its header. Better this idle one than one that is awaited. */
    sqlite3_busy_handler(database.connection, NULL, NULL);
    if (moved == pages && pages >= DUE_PAGES) database_run(&database, SCHEMA_MARK, NULL);
}

static bool await_request(struct checkpointer *checkpointer) {
    pthread_mutex_lock(&checkpointer->lock);
    checkpointer->is_busy = false;
    pthread_cond_broadcast(&checkpointer->changed);
    while (!checkpointer->is_wanted && !checkpointer->is_stopping)
        pthread_cond_wait(&checkpointer->changed, &checkpointer->lock);
    bool is_wanted = checkpointer->is_busy = checkpointer->is_wanted;
    checkpointer->is_wanted = false;
    pthread_mutex_unlock(&checkpointer->lock);
    return is_wanted;
}

static void *keep_checkpointing(void *data) {
    struct checkpointer *checkpointer = data;
    while (await_request(checkpointer)) make_checkpoint(checkpointer->home);
    return NULL;
}

int checkpointer_start(struct checkpointer *checkpointer, const char *home, struct error *err) {
    *checkpointer = (struct checkpointer){
        .home = home, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    return thread_start(&checkpointer->thread, keep_checkpointing, checkpointer, err);
}

void checkpointer_tend(struct checkpointer *checkpointer, int log_pages) {
    if (log_pages < DUE_PAGES) return;
    pthread_mutex_lock(&checkpointer->lock);
    checkpointer->is_wanted = true;
    pthread_cond_broadcast(&checkpointer->changed);
    while (log_pages >= OVERDUE_PAGES && (checkpointer->is_wanted || checkpointer->is_busy))
        pthread_cond_wait(&checkpointer->changed, &checkpointer->lock);
    pthread_mutex_unlock(&checkpointer->lock);
}

void checkpointer_stop(struct checkpointer *checkpointer) {
    pthread_mutex_lock(&checkpointer->lock);
    checkpointer->is_stopping = true;
    pthread_cond_broadcast(&checkpointer->changed);
    pthread_mutex_unlock(&checkpointer->lock);
    pthread_join(checkpointer->thread, NULL);
}
