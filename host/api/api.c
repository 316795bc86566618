#include "host/api/cluster/node.h"
#include "host/api/router.h"
#include "host/api/state.h"
#include "host/service/cron/schedule.h"
#include "protocol/base/cleanup.h"
#include <string.h>
#include <sys/resource.h>

#define OWN_DESCRIPTORS 64ULL

static void put_schedule(void *clerk, const char *id, json_t *document, clerk_done *done, void *data) {
    clerk_put(clerk, SCHEDULE_KIND, id, document, done, data);
}

static void remove_schedule(void *clerk, const char *id, clerk_done *done, void *data) {
    clerk_remove(clerk, SCHEDULE_KIND, id, done, data);
}

static void open_timetable(struct api *api) {
    struct error err;
    struct clerk *clerk = api->service.clerk;
    json_auto_t *documents = clerk_load(clerk, SCHEDULE_KIND, &err);
    struct timetable_shelf shelf = {put_schedule, remove_schedule, clerk};
    if (!documents || !(api->timetable = timetable_open(&api->service, shelf, documents, &err)))
        service_note(&api->service, "no schedule runs: %s", err.message);
}

struct schedule *api_find_schedule(const struct api *api, const char *owner, const char *name,
                                   struct error *err) {
    const struct timetable *shared = api->node ? api->node->timetable : NULL;
    *err = NO_TIMETABLE;
    struct schedule *own = api->timetable ? timetable_find(api->timetable, owner, name, err) : NULL;
    return own || !shared ? own : timetable_find(shared, owner, name, err);
}

void api_announce(struct api *api) {
    api->options.on_serving(api->options.data, http_server_url(api->server));
}

static void on_recovered(void *data) {
    struct api *api = data;
    open_timetable(api);
    http_server_start(api->server);
    if (!http_server_is_on_loopback(api->server) && !api->options.http.certificate)
        service_note(&api->service,
                     "warning: others can reach %s, and without TLS they can read keys and data",
                     api->options.http.address);
    if (api->node)
        node_start(api->node);
    else
        api_announce(api);
}

static void on_note(void *data, const char *line) {
    const struct api *api = data;
    api->options.on_note(api->options.data, line);
}

static void on_closed(void *data) {
    struct api *api = data;
    node_free(api->node);
    receipts_close(&api->receipts);
    json_decref(api->mcp.sessions);
    free(api);
}

static uint64_t spare_descriptors(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return MAX(limit.rlim_cur, 2 * OWN_DESCRIPTORS) - OWN_DESCRIPTORS;
}

int api_open(uv_loop_t *loop, kiln_broker *broker, const struct api_options *options, int progress_fd,
             struct api **opened, struct error *err) {
    static const struct service_events events = {on_recovered, on_note, on_closed};
    struct api *api = malloc(sizeof *api);
    if (!api) return error_no_memory(err);
    *api = (struct api){*options,
                        .service = {loop, broker, &api->options.terms, .events = &events, .data = api}};
    list_init(&api->mcp.visits);
    porters_open(&api->porters, &api->service);

    /* Clients get at most half of the descriptors, so that they cannot starve the sandboxes. A node
     * shares that half with the connections from and to other nodes. */
    uint64_t descriptors = spare_descriptors(), shares = options->node.etcd.urls ? 3 : 1;
    struct http_server_options *http = &api->options.http;
    http->max_connections = MIN(http->max_connections, descriptors / 2 / shares);
    http->is_verbatim = router_is_verbatim;
    http->on_request = router_take;
    http->data = api;
    if (http_server_open(loop, http, &api->server, err) < 0) {
        free(api);
        return -1;
    }
    api->options.terms.network.own_port = strtoul(strrchr(http_server_url(api->server), ':') + 1, NULL, 10);
    if (service_open(&api->service, descriptors - shares * http->max_connections, progress_fd, err) < 0 ||
        receipts_open(&api->receipts, api->service.clerk, err) < 0 ||
        (options->node.etcd.urls && node_open(api, err) < 0)) {
        api_close(api);
        return -1;
    }
    *opened = api;
    return 0;
}

/* The service goes first, so that its callers are told why. */
void api_close(struct api *api) {
    struct http_server *server = api->server;
    node_close(api->node);
    timetable_close(TAKE(api->timetable));
    porters_close(&api->porters);
    service_close(&api->service);
    http_server_close(server);
}
