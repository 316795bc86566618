#include "host/api/router.h"

#include "host/api/access.h"
#include "host/api/body.h"
#include "host/api/cluster/dispatch.h"
#include "host/api/cluster/relay.h"
#include "host/api/ports/dial.h"
#include "host/api/ports/link.h"
#include "host/api/ports/name.h"
#include "host/api/receipts.h"
#include "host/api/verdict.h"
#include "host/http/encoding.h"
#include <string.h>

static const struct route *const tables[] = {
    e2b_process_routes, e2b_input_routes,   e2b_file_routes,       e2b_transfer_routes,
    e2b_watch_routes,   e2b_cell_routes,    e2b_list_routes,       e2b_sandbox_routes,
    e2b_secret_routes,  e2b_build_routes,   e2b_upload_routes,     e2b_template_routes,
    own_server_routes,  own_sandbox_routes, own_job_routes,        own_folder_routes,
    mcp_routes,         port_routes,        e2b_volume_routes,     e2b_volume_content_routes,
    own_cron_routes,    own_usage_routes,   own_monitoring_routes, console_routes,
    node_routes,        peer_routes,        e2b_missing_routes,
};

/* ---- Finding the route ---- */

static bool matches(const char *pattern, const char *path, struct bytes segments[static MAX_SEGMENTS]) {
    for (; *pattern; pattern++) {
        if (*pattern != '*') {
            if (*pattern != *path++) return false;
            continue;
        }
        size_t len = pattern[1] == '*' ? strlen(path) : strcspn(path, "/");
        *segments++ = (struct bytes){(const uint8_t *)path, len};
        if (pattern[1] == '*') return true;
        if (len == 0) return false;
        path += len;
    }
    return !*path;
}

static int take_route(struct call *call, const struct route *route, const struct bytes *segments,
                      struct error *err) {
    call->route = route;
    call->dialect = route->dialect;
    for (size_t i = 0; i < MAX_SEGMENTS && segments[i].data; i++) {
        if (!(call->segments[i] = strndup((const char *)segments[i].data, segments[i].len)))
            return error_no_memory(err);
        if (percent_decode(call->segments[i], false) < 0)
            return error_set(err, EINVAL, "the path has a bad %% escape");
    }
    if (!route->missing) return 0;
    return error_set(err, ENOTSUP, "kiln " KILN_VERSION " does not have %s", route->missing);
}

static bool is_link(const struct http_exchange *exchange, struct destination to) {
    return to.is_by_name && strcmp(http_path(exchange), LINK_PATH) == 0;
}

bool router_is_verbatim(const struct http_exchange *exchange, void *data) {
    struct destination to = destination_of(data, exchange);
    return destination_is_in_guest(to) && !is_link(exchange, to);
}

static int take_port_route(struct call *call, struct destination to, struct error *err) {
    call->route = is_link(call->exchange, to) ? &port_link_route : &port_proxy_route;
    if (destination_check(call->api, to, err) < 0) return -1;
    /* Already, as it may wait for a resume, or be passed on to another node. */
    return call->route == &port_proxy_route ? dial_reserve(call, err) : 0;
}

/* Under a sandbox's name there is only what E2B has inside a sandbox. */
static bool is_within_reach(const struct call *call, const struct route *route, struct destination to) {
    if (route->access == FOR_NODES) return call->routing.is_from_node;
    return !to.is_by_name || route->access >= FOR_TOKEN || route->missing;
}

static int find_route(struct call *call, struct error *err) {
    const char *method = http_method(call->exchange), *path = http_path(call->exchange), *other_method = NULL;
    struct destination to = destination_of(call->api, call->exchange);
    bool is_for_sandbox = to.id[0] || http_header(call->exchange, "X-Access-Token");
    if (destination_is_in_guest(to)) return take_port_route(call, to, err);
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct route *route = tables[i]; route->path; route++) {
            struct bytes segments[MAX_SEGMENTS] = {0};
            if (!is_within_reach(call, route, to) || !matches(route->path, path, segments)) continue;
            /* The server and each sandbox have a /health. */
            if (strcmp(path, "/health") == 0 && (route->access == FOR_TOKEN) != is_for_sandbox) continue;
            if (!route->method || strcmp(route->method, method) == 0)
                return take_route(call, route, segments, err);
            other_method = route->method;
        }
    }
    if (other_method)
        return error_set(err, EWRONG_METHOD, "%.200s does not take %.20s; try %s", path, method,
                         other_method);
    error_format(err, ENOENT, "there is no route %.200s", path);
    return error_remedy(err, "%s",
                        to.is_by_name ? "the server's own are not under a sandbox's name"
                                      : "kiln's own are in /kiln/v1/openapi.json");
}

/* ---- The steps to its handler ---- */

static void handle(struct call *call) {
    if (call->route->flags & NEEDS_VM)
        call_wake(call, call->route->handle);
    else
        call->route->handle(call);
}

static void handle_once(struct call *call) {
    receipt_consult(call, handle);
}

static int check_codec(const struct call *call, struct error *err) {
    const char *type = OR_DEFAULT(http_header(call->exchange, "Content-Type"), "");
    if (call->dialect < UNARY || (!strstr(type, "proto") && !strstr(type, "grpc"))) return 0;
    error_format(err, ENOTSUP, "kiln does not read %.100s", type);
    return error_remedy(err, "use the Connect protocol with JSON");
}

static void dispatch(struct call *call) {
    dispatch_by_locus(call, call->route->flags & TAKES_JSON ? handle_once : handle);
}

static void admit(struct call *call) {
    struct error err;
    if (access_grant(call, &err) < 0 || check_codec(call, &err) < 0 ||
        tenant_check_at_hand(call->tenant, &err) < 0)
        call_fail(call, &err);
    else if (call->route->flags & TAKES_JSON)
        body_read(call, dispatch);
    else
        dispatch(call);
}

static void take(struct api *api, struct http_exchange *exchange, bool is_from_node) {
    struct call *call = call_open(api, exchange);
    struct error err;
    if (!call) return;
    if ((is_from_node && relay_receive(call, &err) < 0) || find_route(call, &err) < 0)
        call_fail(call, &err);
    else
        dispatch_by_head(call, admit);
}

void router_take(struct http_exchange *exchange, void *data) {
    take(data, exchange, false);
}

void router_take_relayed(struct http_exchange *exchange, void *data) {
    take(data, exchange, true);
}
