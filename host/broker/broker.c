#include "host/broker/broker.h"

#include "host/broker/boundary.h"
#include "host/broker/pool.h"
#include "host/broker/sandbox.h"
#include "protocol/base/cleanup.h"

const char *kiln_version(void) {
    return KILN_VERSION;
}

static void on_closed(uv_handle_t *handle) {
    kiln_broker *broker = handle->data;
    codec_free(&broker->codec);
    buffer_free(&broker->spare);
    free(broker);
}

/* What becomes due meanwhile waits for the next turn, so that no sandbox can keep the loop to itself. */
static void on_turn(uv_idle_t *turn) {
    kiln_broker *broker = turn->data;
    struct list batch;
    list_move(&broker->due, &batch);
    for (struct list *node; (node = list_pop(&batch));) sandbox_serve(CONTAINER_OF(node, kiln_sandbox, due));

    if (broker->is_closing && list_is_empty(&broker->sandboxes))
        uv_close((uv_handle_t *)turn, on_closed);
    else if (list_is_empty(&broker->due))
        uv_idle_stop(turn);
}

void broker_wake(kiln_broker *broker, struct list *sandbox_due) {
    list_append(&broker->due, sandbox_due);
    uv_idle_start(&broker->turn, on_turn);
}

static int open_broker(uv_loop_t *loop, const struct kiln_broker_options *given, kiln_broker **out,
                       struct error *err) {
    struct kiln_broker_options options;
    if (!loop || !out)
        return error_set(err, EINVAL, "kiln_broker_open needs a loop, and a place for the broker");
    if (options_copy(&options, sizeof options, given, err) < 0) return -1;
    AUTO_FREE kiln_broker *broker = calloc(1, sizeof *broker);
    if (!broker) return error_no_memory(err);
    if (paths_resolve(&broker->paths, &options, err) < 0) return -1;

    broker->loop = loop;
    broker->turn.data = broker;
    uv_idle_init(loop, &broker->turn);
    list_init(&broker->sandboxes);
    list_init(&broker->due);
    list_init(&broker->pools);
    *out = TAKE(broker);
    return 0;
}

int kiln_broker_open(uv_loop_t *loop, const struct kiln_broker_options *options, kiln_broker **broker,
                     kiln_error *err) {
    struct error fault;
    return open_broker(loop, options, broker, &fault) < 0 ? error_export(&fault, err) : 0;
}

void kiln_broker_close(kiln_broker *broker) {
    if (!broker) return;
    broker->is_closing = true;
    pools_close(broker);
    LIST_EACH (kiln_sandbox, sandbox, &broker->sandboxes, in_broker) kiln_sandbox_close(sandbox);
    uv_idle_start(&broker->turn, on_turn);
}

const char *kiln_broker_home(const kiln_broker *broker) {
    return broker->paths.home;
}

const char *kiln_broker_images(const kiln_broker *broker) {
    return broker->paths.images;
}

const char *kiln_broker_helpers(const kiln_broker *broker) {
    return broker->paths.helpers;
}
