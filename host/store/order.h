/* How the store's other parts give the clerk work. Each kind of order is a struct that begins with this one.
 */
#pragma once

#include "host/store/clerk.h"
#include "host/store/database.h"
#include "host/store/mask.h"
#include "protocol/base/list.h"

#define ORDER_TEXTS 8

struct order;

struct order_kind {
    /* Off the loop, inside a transaction. Should that fail, it may run again in another. May be NULL. */
    void (*carry_out)(struct order *order, struct database *database);
    /* Off the loop, after all earlier orders, on a connection of its own. May be NULL. */
    void (*look_up)(struct order *order, struct database *database);
    /* On the loop and exactly once, to free what the order holds, and to call back other than by `done`. May
     * be NULL. */
    void (*finish)(struct order *order, const struct error *failure);
};

struct order {
    const struct order_kind *kind;
    clerk_done *done;
    void *data;
    bool is_answered_by_finish; /* so its failure is not the operator's to hear of */
    size_t weight_bytes;        /* the memory that it holds */
    json_t *result;
    struct error failure; /* its code is 0 if there is none */

    /* Of a lookup. */
    const char *owner; /* NULL for the server's own */
    bool is_quick;     /* and so it waits behind none that is not */
    struct asker *asker;

    struct list in_queue;
    char *texts[ORDER_TEXTS];
    size_t text_count;
};

/* Returns a zeroed order of that size. When out of memory it reports that at once, and returns NULL. */
void *order_make(struct clerk *clerk, const struct order_kind *kind, size_t size, clerk_done *done,
                 void *data);
/* These return a copy that lasts as long as the order, or NULL for NULL. Out of memory, the order fails. */
const char *order_keep(struct order *order, const char *text);
const char *order_keep_json(struct order *order, const json_t *object);
/* Fails it, as one to try again. */
void order_refuse(struct order *order, const char *cause);
/* Takes the order over, also to refuse it. */
void order_give(struct clerk *clerk, struct order *order);

uv_loop_t *clerk_loop(const struct clerk *clerk);
uint64_t clerk_output_bytes(const struct clerk *clerk);
size_t clerk_backlog_bytes(const struct clerk *clerk);
/* That sandbox's, or NULL. */
struct mask *clerk_mask(const struct clerk *clerk, const char *sandbox);
int clerk_add_to_mask(struct clerk *clerk, const char *sandbox, const char *value, bool is_lent);
void clerk_drop_mask(struct clerk *clerk, const char *sandbox);
/* Blocks until all orders are done, and opens a connection that sees them. */
int clerk_connect(struct clerk *clerk, struct database *database, struct error *err);
/* Tells the operator, unless that has just been done. */
void clerk_complain(struct clerk *clerk, const struct error *failure);
/* A clerk that is held takes orders even after clerk_close. */
void clerk_hold(struct clerk *clerk);
void clerk_release(struct clerk *clerk);
