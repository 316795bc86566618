#include "host/broker/pool.h"

#include "host/broker/boundary.h"
#include "host/broker/create.h"
#include "host/broker/sandbox.h"
#include "host/broker/warm.h"
#include "protocol/base/cleanup.h"

#define DEFAULT_MAXIMUM 4
#define MAX_SIZE 1024
#define DEFAULT_IDLE_MS 60000
#define REFILL_DELAY_MS 25 /* lets the first command of a sandbox that was taken go first */
#define FIRST_RETRY_MS 500
#define LAST_RETRY_MS 60000

struct kiln_pool {
    kiln_broker *broker;
    struct list in_broker;
    struct kiln_pool_options options;
    struct kiln_sandbox_options sandbox;
    char *strings;
    char template[sizeof((struct make *)0)->template];

    struct list ready, starting;
    struct kiln_pool_status status;
    uint64_t unneeded; /* the fewest that have been ready since the last review */
    struct alarm *tending, *review;
    bool is_tending_due;
    uint64_t retry_ms, retry_at_ms;
    kiln_error error;
};

static kiln_sandbox *first_of(struct list *members) {
    return list_is_empty(members) ? NULL : CONTAINER_OF(members->next, kiln_sandbox, kept.waiting);
}

static void tend_soon(kiln_pool *pool, uint64_t after_ms) {
    if (!pool->is_tending_due || after_ms == 0) alarm_set(pool->tending, after_ms);
    pool->is_tending_due = true;
}

/* ---- Members. One that has been primed is no longer in the background. ---- */

static void leave(kiln_pool *pool, kiln_sandbox *member) {
    list_remove(&member->kept.waiting);
    (*(member->kept.is_background ? &pool->status.starting : &pool->status.ready))--;
    pool->unneeded = MIN(pool->unneeded, pool->status.ready);
    member->options.on_ready = NULL;
    member->options.on_end = NULL;
    member->options.data = NULL;
}

static void dismiss(kiln_pool *pool, kiln_sandbox *member) {
    leave(pool, member);
    kiln_sandbox_kill(member);
}

static void back_off(kiln_pool *pool, const kiln_error *cause) {
    pool->error = *cause;
    pool->status.error = &pool->error;
    pool->retry_ms = MIN(MAX(2 * pool->retry_ms, FIRST_RETRY_MS), LAST_RETRY_MS);
    pool->retry_at_ms = fresh_now_ms(pool->broker->loop) + pool->retry_ms;
}

/* One that could not be primed still works, or else ends by itself. */
static void on_primed(kiln_sandbox *member, bool is_warm) {
    (void)is_warm;
    kiln_pool *pool = member->options.data;
    if (!pool || member->is_ending) return;
    vm_order(&member->kept.vm, &(struct control){.type = CONTROL_PROMOTE});
    memcpy(pool->template, member->kept.make.template, sizeof pool->template); /* "auto" may have moved on */
    member->kept.is_background = false;
    list_remove(&member->kept.waiting);
    list_append(&pool->ready, &member->kept.waiting);
    pool->status.starting--;
    pool->status.ready++;
    pool->status.error = NULL;
    pool->retry_ms = pool->retry_at_ms = 0;
    tend_soon(pool, 0);
}

static void on_member_ready(kiln_sandbox *member, void *data) {
    (void)data;
    if (warm_up(member, on_primed) < 0) on_primed(member, false);
}

static void on_member_end(kiln_sandbox *member, const struct kiln_sandbox_end *end, void *data) {
    kiln_pool *pool = data;
    leave(pool, member);
    if (end->error) back_off(pool, end->error);
    tend_soon(pool, 0);
}

/* ---- Keeping the size ---- */

/* Half of the host's CPUs are always left to the sandboxes that are in use. */
static void refill(kiln_pool *pool) {
    struct kiln_pool_status *status = &pool->status;
    uint64_t at_once = MAX(uv_available_parallelism() / 2, 1);
    while (status->ready + status->starting < status->target && status->starting < at_once) {
        uint64_t now_ms = fresh_now_ms(pool->broker->loop);
        if (now_ms < pool->retry_at_ms) {
            alarm_set(pool->tending, pool->retry_at_ms - now_ms);
            return;
        }
        kiln_sandbox *member;
        kiln_error cause;
        if (create_in_background(pool->broker, &pool->sandbox, &member, &cause) < 0) {
            back_off(pool, &cause);
            continue;
        }
        list_append(&pool->starting, &member->kept.waiting);
        status->starting++;
    }
}

static void tend(void *data) {
    kiln_pool *pool = data;
    pool->is_tending_due = false;
    while (pool->status.ready > pool->status.target) dismiss(pool, first_of(&pool->ready));
    refill(pool);
    struct kiln_pool_status status = pool->status; /* the callback may close the pool */
    kiln_error error = pool->error;
    if (status.error) status.error = &error;
    if (pool->options.on_change) pool->options.on_change(pool, &status, pool->options.data);
}

static void review(void *data) {
    kiln_pool *pool = data;
    uint64_t cut = MIN(howmany(pool->unneeded, 2), pool->status.target - pool->options.minimum);
    pool->status.target -= cut;
    pool->unneeded = pool->status.ready;
    if (cut) tend_soon(pool, 0);
    alarm_set(pool->review, pool->options.idle_ms);
}

static kiln_pool *find_pool(kiln_broker *broker, const char *template) {
    LIST_EACH (kiln_pool, pool, &broker->pools, in_broker)
        if (strcmp(pool->template, template) == 0) return pool;
    return NULL;
}

kiln_sandbox *pools_take(kiln_broker *broker, const struct make *make) {
    kiln_pool *pool = find_pool(broker, make->template);
    if (!pool) return NULL;
    tend_soon(pool, REFILL_DELAY_MS);
    for (kiln_sandbox *member; (member = first_of(&pool->ready));) {
        if (member->is_ending || member->kept.make.fingerprint != make->fingerprint) {
            dismiss(pool, member);
            continue;
        }
        leave(pool, member);
        return member;
    }
    pool->status.target = MIN(pool->status.target + 1, pool->options.maximum);
    return NULL;
}

/* ---- Opening and closing ---- */

static int name_pool(kiln_pool *pool, struct error *err) {
    const struct kiln_sandbox_options *options = &pool->sandbox;
    if (options->snapshot || options->rootfs || options->bridge || options->mounts || options->devices ||
        options->flags & ~(uint64_t)KILN_SANDBOX_DETACHED)
        return error_set(
            err, EINVAL,
            "a pool is of an image: give it no snapshot, rootfs, bridge, mounts, devices or flags");
    AUTO(blueprint_close) struct blueprint blueprint;
    if (blueprint_make(&blueprint, &pool->broker->paths, options, NULL, err) < 0) return -1;
    memcpy(pool->template, blueprint.make.template, sizeof pool->template);
    if (!find_pool(pool->broker, pool->template)) return 0;
    return error_set(err, EEXIST, "the broker has a pool of that image and size already");
}

static int set_up(kiln_pool *pool, const struct kiln_pool_options *given, struct error *err) {
    struct kiln_pool_options *options = &pool->options;
    struct kiln_sandbox_options *sandbox = &pool->sandbox;
    if (pool->broker->is_closing) return error_set(err, ESHUTDOWN, "the broker is closing");
    if (options_copy(options, sizeof *options, given, err) < 0 ||
        options_copy(sandbox, sizeof *sandbox, options->sandbox, err) < 0)
        return -1;
    options->maximum = OR_DEFAULT(options->maximum, MAX(options->minimum, DEFAULT_MAXIMUM));
    options->idle_ms = OR_DEFAULT(options->idle_ms, DEFAULT_IDLE_MS);
    if (check_range("a pool's maximum", options->maximum, 1, MAX_SIZE, "", err) < 0 ||
        check_range("a pool's minimum", options->minimum, 0, options->maximum, "", err) < 0 ||
        check_duration("a pool's idle time", options->idle_ms, err) < 0 || name_pool(pool, err) < 0)
        return -1;

    sandbox->size = sizeof *sandbox;
    sandbox->lifetime_ms = sandbox->compression = sandbox->flags = 0;
    sandbox->on_ready = on_member_ready;
    sandbox->on_end = on_member_end;
    sandbox->data = pool;
    pool->strings = options_keep_strings(sandbox);
    pool->tending = alarm_open(pool->broker->loop, tend, pool);
    pool->review = alarm_open(pool->broker->loop, review, pool);
    return pool->strings && pool->tending && pool->review ? 0 : error_no_memory(err);
}

int kiln_pool_open(kiln_broker *broker, const struct kiln_pool_options *options, kiln_pool **pool,
                   kiln_error *err) {
    struct error fault;
    kiln_pool *made = calloc(1, sizeof *made);
    if (!made) return error_export(&NO_MEMORY, err);
    made->broker = broker;
    list_init(&made->ready);
    list_init(&made->starting);
    if (set_up(made, options, &fault) < 0) {
        kiln_pool_close(made);
        return error_export(&fault, err);
    }
    list_append(&broker->pools, &made->in_broker);
    made->status.target = made->options.minimum;
    tend_soon(made, 0);
    alarm_set(made->review, made->options.idle_ms);
    if (pool) *pool = made;
    return 0;
}

void kiln_pool_close(kiln_pool *pool) {
    if (!pool) return;
    for (kiln_sandbox *member; (member = OR_DEFAULT(first_of(&pool->ready), first_of(&pool->starting)));)
        dismiss(pool, member);
    list_remove(&pool->in_broker);
    alarm_close(&pool->tending);
    alarm_close(&pool->review);
    free(pool->strings);
    free(pool);
}

void pools_close(kiln_broker *broker) {
    LIST_EACH (kiln_pool, pool, &broker->pools, in_broker) kiln_pool_close(pool);
}
