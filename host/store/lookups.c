#include "host/store/lookups.h"

#include "protocol/base/io.h"
#include <string.h>

#define LOOKUP_MS 30000
#define STEPS_BETWEEN_CLOCKS 1000

struct asker {
    struct lookups *lookups;
    struct list in_lookups, ready;
    size_t count; /* also of those that are still with the writer, or running */
    char owner[];
};

void lookups_init(struct lookups *lookups) {
    list_init(&lookups->askers);
    lookups->work.data = lookups;
}

/* ---- Places ---- */

static struct asker *find_asker(struct lookups *lookups, const char *owner) {
    LIST_EACH (struct asker, asker, &lookups->askers, in_lookups)
        if (strcmp(asker->owner, owner) == 0) return asker;
    size_t size = strlen(owner) + 1;
    struct asker *made = calloc(1, sizeof *made + size);
    if (!made) return NULL;
    made->lookups = lookups;
    memcpy(made->owner, owner, size);
    list_init(&made->ready);
    list_append(&lookups->askers, &made->in_lookups);
    return made;
}

void lookups_admit(struct lookups *lookups, struct order *order) {
    if (lookups->count >= lookups->most) return order_refuse(order, "too many searches are waiting");
    struct asker *asker = find_asker(lookups, OR_DEFAULT(order->owner, ""));
    if (!asker) {
        order->failure = NO_MEMORY;
    } else if (order->owner && asker->count >= lookups->most_per_owner) {
        order_refuse(order, "too many of this owner's searches are waiting");
    } else {
        order->asker = asker;
        asker->count++;
        lookups->count++;
    }
}

static void give_up_place(struct asker *asker) {
    asker->lookups->count--;
    list_remove(&asker->in_lookups);
    if (--asker->count > 0)
        list_append(&asker->lookups->askers, &asker->in_lookups);
    else
        free(asker);
}

/* ---- Turns ---- */

static int is_overdue(void *deadline_ms) {
    return monotonic_ms() > *(uint64_t *)deadline_ms;
}

static void look_up(uv_work_t *work) {
    struct lookups *lookups = work->data;
    struct order *order = lookups->running;
    uint64_t deadline_ms = monotonic_ms() + LOOKUP_MS;
    AUTO(database_close) struct database database;
    struct error err;
    if (database_open(&database, lookups->home, &err) < 0) {
        order->failure = err;
        return;
    }
    sqlite3_progress_handler(database.connection, STEPS_BETWEEN_CLOCKS, is_overdue, &deadline_ms);
    order->kind->look_up(order, &database);
    if (database_check(&database, &order->failure) == 0 || order->failure.code != ECANCELED) return;
    error_format(&order->failure, ETIMEDOUT, "the search took more than %d s", LOOKUP_MS / 1000);
    error_format_remedy(&order->failure, "narrow it by sandbox, kind or time");
}

static void start_next(struct lookups *lookups);

static void on_looked_up(uv_work_t *work, int status) {
    (void)status;
    struct lookups *lookups = work->data;
    struct order *order = TAKE(lookups->running);
    give_up_place(TAKE(order->asker));
    start_next(lookups);
    lookups->on_done(lookups->data, order);
}

static void start_next(struct lookups *lookups) {
    if (lookups->running) return;
    LIST_EACH (struct asker, asker, &lookups->askers, in_lookups) {
        if (list_is_empty(&asker->ready)) continue;
        lookups->running = CONTAINER_OF(list_pop(&asker->ready), struct order, in_queue);
        uv_queue_work(lookups->loop, &lookups->work, look_up, on_looked_up);
        return;
    }
}

void lookups_enter(struct order *order) {
    list_append(&order->asker->ready, &order->in_queue);
    start_next(order->asker->lookups);
}
