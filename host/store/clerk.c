/* The loop's side of the clerk. An order goes to the writer and comes back; one that looks something up then
 * takes its turn among the quick or the slow lookups; and then it is finished here. */
#include "host/store/lookups.h"
#include "host/store/writer.h"
#include "protocol/base/io.h"
#include <search.h>
#include <string.h>

#define BEHIND_BYTES (32 * MIB)
#define FULL_BYTES (64 * MIB)
#define MOST_QUICK_LOOKUPS 32768 /* a restart makes one for each sandbox */
#define MOST_QUICK_LOOKUPS_PER_OWNER 4096
#define MOST_SLOW_LOOKUPS 256
#define MOST_SLOW_LOOKUPS_PER_OWNER 16
#define COMPLAINT_GAP_MS 1000

struct clerk {
    uv_async_t wake;
    char *home;
    struct clerk_options options;
    struct writer writer;

    size_t order_count;   /* that are not finished */
    size_t backlog_bytes; /* of those, without the lookups, which have their own limits */
    size_t holds;
    uint64_t quiet_until_ms;
    bool is_closing;

    struct lookups quick, slow;
    void *masks; /* a tree of struct sandbox_mask */
};

uv_loop_t *clerk_loop(const struct clerk *clerk) {
    return clerk->wake.loop;
}

uint64_t clerk_output_bytes(const struct clerk *clerk) {
    return clerk->options.output_bytes;
}

size_t clerk_backlog_bytes(const struct clerk *clerk) {
    return clerk->backlog_bytes;
}

bool clerk_is_behind(const struct clerk *clerk) {
    return clerk->backlog_bytes >= BEHIND_BYTES;
}

void clerk_complain(struct clerk *clerk, const struct error *failure) {
    uint64_t now_ms = monotonic_ms();
    if (!clerk->options.on_failure || now_ms < clerk->quiet_until_ms) return;
    clerk->quiet_until_ms = now_ms + COMPLAINT_GAP_MS;
    clerk->options.on_failure(clerk->options.data, failure);
}

/* For what is said only once, and so must not be passed over. */
static void complain_of(struct clerk *clerk, const char *consequence, struct error *cause) {
    error_format_context(cause, "%s", consequence);
    clerk->quiet_until_ms = 0;
    clerk_complain(clerk, cause);
}

/* ---- Masks ---- */

struct sandbox_mask {
    const char *sandbox;
    struct mask *mask;
};

static int compare_masks(const void *one, const void *other) {
    return strcmp(((const struct sandbox_mask *)one)->sandbox, ((const struct sandbox_mask *)other)->sandbox);
}

static struct sandbox_mask *find_mask(const struct clerk *clerk, const char *sandbox) {
    struct sandbox_mask *const *found =
        sandbox ? tfind(&(struct sandbox_mask){.sandbox = sandbox}, &clerk->masks, compare_masks) : NULL;
    return found ? *found : NULL;
}

static void free_mask(void *entry) {
    mask_release(((struct sandbox_mask *)entry)->mask);
    free(entry);
}

struct mask *clerk_mask(const struct clerk *clerk, const char *sandbox) {
    struct sandbox_mask *entry = find_mask(clerk, sandbox);
    return entry ? entry->mask : NULL;
}

int clerk_add_to_mask(struct clerk *clerk, const char *sandbox, const char *value, bool is_lent) {
    struct sandbox_mask *entry = find_mask(clerk, sandbox);
    if (entry) return mask_add(&entry->mask, value, is_lent);
    size_t size = strlen(sandbox) + 1;
    if (!(entry = malloc(sizeof *entry + size))) return -1;
    *entry = (struct sandbox_mask){.sandbox = memcpy(entry + 1, sandbox, size)};
    if (tsearch(entry, &clerk->masks, compare_masks)) return mask_add(&entry->mask, value, is_lent);
    free(entry);
    return -1;
}

void clerk_drop_mask(struct clerk *clerk, const char *sandbox) {
    struct sandbox_mask *entry = find_mask(clerk, sandbox);
    if (!entry) return;
    tdelete(entry, &clerk->masks, compare_masks);
    free_mask(entry);
}

/* ---- Orders ---- */

void *order_make(struct clerk *clerk, const struct order_kind *kind, size_t size, clerk_done *done,
                 void *data) {
    struct order *order = calloc(1, size);
    if (order)
        *order = (struct order){.kind = kind, .done = done, .data = data, .weight_bytes = size};
    else if (done)
        done(data, NULL, &NO_MEMORY);
    else
        clerk_complain(clerk, &NO_MEMORY);
    return order;
}

static const char *hold_text(struct order *order, char *text) {
    if (text)
        order->weight_bytes += strlen(text);
    else
        order->failure = NO_MEMORY;
    return order->texts[order->text_count++] = text;
}

const char *order_keep(struct order *order, const char *text) {
    return text ? hold_text(order, strdup(text)) : NULL;
}

/* Text, as the value may share members with others that the loop goes on changing. */
const char *order_keep_json(struct order *order, const json_t *object) {
    return object ? hold_text(order, json_dumps(object, JSON_COMPACT)) : NULL;
}

void order_refuse(struct order *order, const char *cause) {
    error_format(&order->failure, EAGAIN, "%s", cause);
    error_format_remedy(&order->failure, "try again in a moment");
}

static size_t backlog_of(const struct order *order) {
    return order->kind->look_up ? 0 : order->weight_bytes;
}

void order_give(struct clerk *clerk, struct order *order) {
    if (!order->kind->look_up && clerk->backlog_bytes >= FULL_BYTES)
        order_refuse(order, "too much is waiting to be written to the database");
    if (order->kind->look_up && !order->failure.code)
        lookups_admit(order->is_quick ? &clerk->quick : &clerk->slow, order);
    clerk->order_count++;
    clerk->backlog_bytes += backlog_of(order);
    uv_ref((uv_handle_t *)&clerk->wake);
    writer_give(&clerk->writer, order);
}

static void finish(struct clerk *clerk, struct order *order) {
    const struct error *failure = order->failure.code ? &order->failure : NULL;
    clerk->order_count--;
    clerk->backlog_bytes -= backlog_of(order);
    if (order->done)
        order->done(order->data, failure ? NULL : order->result, failure);
    else if (failure && !order->is_answered_by_finish)
        clerk_complain(clerk, failure);
    if (order->kind->finish) order->kind->finish(order, failure);

    json_decref(order->result);
    for (size_t i = 0; i < order->text_count; i++) free(order->texts[i]);
    free(order);
}

void clerk_sync(struct clerk *clerk, clerk_done *done, void *data) {
    static const struct order_kind nothing = {0};
    struct order *order = order_make(clerk, &nothing, sizeof *order, done, data);
    if (order) order_give(clerk, order);
}

/* ---- Reading ---- */

static void on_looked_up(void *data, struct order *order) {
    struct clerk *clerk = data;
    finish(clerk, order);
    uv_async_send(&clerk->wake);
}

static void prepare_lookups(struct clerk *clerk, struct lookups *lookups, size_t most,
                            size_t most_per_owner) {
    *lookups =
        (struct lookups){clerk_loop(clerk), clerk->home, most, most_per_owner, on_looked_up, .data = clerk};
    lookups_init(lookups);
}

int clerk_connect(struct clerk *clerk, struct database *database, struct error *err) {
    writer_drain(&clerk->writer);
    return database_open(database, clerk->home, err);
}

/* ---- Its life ---- */

static void on_closed(uv_handle_t *handle) {
    struct clerk *clerk = handle->data;
    database_close(&clerk->writer.database);
    tdestroy(clerk->masks, free_mask);
    free(clerk->home);
    free(clerk);
}

static void on_wake(uv_async_t *wake) {
    struct clerk *clerk = wake->data;
    struct list done;
    writer_take_done(&clerk->writer, &done);
    while (!list_is_empty(&done)) {
        struct order *order = CONTAINER_OF(list_pop(&done), struct order, in_queue);
        if (order->asker)
            lookups_enter(order);
        else
            finish(clerk, order);
    }
    struct error stall;
    if (writer_take_new_stall(&clerk->writer, &stall)) complain_of(clerk, "writes are waiting", &stall);

    if (clerk->order_count > 0) return;
    uv_unref((uv_handle_t *)wake);
    if (!clerk->is_closing || clerk->holds > 0) return;
    writer_stop(&clerk->writer);
    uv_close((uv_handle_t *)wake, on_closed);
}

static int start(struct clerk *clerk, bool is_lazy, struct error *err) {
    if (!clerk->home) return error_no_memory(err);
    clerk->writer = (struct writer){.home = clerk->home, .options = &clerk->options, .wake = &clerk->wake};
    if (!is_lazy && database_open(&clerk->writer.database, clerk->home, err) < 0) return -1;
    return writer_start(&clerk->writer, err);
}

static int open_clerk(uv_loop_t *loop, const char *home, const struct clerk_options *options, bool is_lazy,
                      struct clerk **opened, struct error *err) {
    AUTO_FREE struct clerk *made = calloc(1, sizeof *made);
    if (!made) return error_no_memory(err);
    errno = -uv_async_init(loop, &made->wake, on_wake);
    if (errno) return error_errno(err, "start a thread");

    struct clerk *clerk = TAKE(made);
    clerk->wake.data = clerk;
    clerk->home = strdup(home);
    clerk->options = *options;
    prepare_lookups(clerk, &clerk->quick, MOST_QUICK_LOOKUPS, MOST_QUICK_LOOKUPS_PER_OWNER);
    prepare_lookups(clerk, &clerk->slow, MOST_SLOW_LOOKUPS, MOST_SLOW_LOOKUPS_PER_OWNER);
    uv_unref((uv_handle_t *)&clerk->wake);
    if (start(clerk, is_lazy, err) < 0) {
        uv_close((uv_handle_t *)&clerk->wake, on_closed);
        return -1;
    }
    *opened = clerk;
    return 0;
}

int clerk_open(uv_loop_t *loop, const char *home, const struct clerk_options *options, struct clerk **clerk,
               struct error *err) {
    return open_clerk(loop, home, options, false, clerk, err);
}

int clerk_open_lazily(uv_loop_t *loop, const char *home, const struct clerk_options *options,
                      struct clerk **clerk, struct error *err) {
    return open_clerk(loop, home, options, true, clerk, err);
}

void clerk_abandon(struct clerk *clerk) {
    uv_unref((uv_handle_t *)&clerk->wake);
}

void clerk_close(struct clerk *clerk) {
    if (!clerk) return;
    struct error stall;
    if (writer_hurry(&clerk->writer, &stall))
        complain_of(clerk, "the writes that are waiting may be lost", &stall);
    clerk->options.on_failure = NULL;
    clerk->is_closing = true;
    uv_ref((uv_handle_t *)&clerk->wake);
    uv_async_send(&clerk->wake);
}

void clerk_hold(struct clerk *clerk) {
    clerk->holds++;
}

void clerk_release(struct clerk *clerk) {
    if (--clerk->holds == 0 && clerk->is_closing) clerk_close(clerk);
}
