#include "host/api/ports/dial.h"

#include "host/api/state.h"
#include "host/api/verdict.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>

static void fail(struct call *call, const kiln_error *cause) {
    const struct dial *dial = call->state;
    const char *id = call->tenant->id;
    struct error failure;
    if (tenant_check(call->tenant, &failure) < 0) return call_fail(call, &failure);
    if (cause->code == ECONNREFUSED) {
        error_format(&failure, EPORT_FAILED, "the sandbox %s is running, but its port %u is not open", id,
                     dial->port);
        error_format_remedy(&failure, "start a server there that listens on 127.0.0.1, ::1 or all addresses");
    } else {
        error_import(&failure, cause);
        error_format_context(&failure, "port %u of the sandbox %s", dial->port, id);
        failure.code = cause->code == EAGAIN ? EAGAIN : EPORT_FAILED;
    }
    call_fail(call, &failure);
}

static void on_answer(kiln_sandbox *sandbox, int fd, const kiln_error *error, void *data) {
    (void)sandbox;
    AUTO_CLOSE int owned = fd;
    struct call *call = data;
    const struct dial *dial = call->state;
    if (error)
        fail(call, error);
    else if (call_is_open(call))
        dial->on_connected(call, take_fd(&owned));
    call_release(call);
}

/* Visitors need no key, and a guest can keep them waiting, so they must leave room for the owners. */
int dial_reserve(struct call *call, struct error *err) {
    struct api *api = call->api;
    uint64_t most = MAX(api->options.http.max_connections / 2, 1);
    if (!call->is_for_port && api->port_connections < most) {
        call->is_for_port = true;
        api->port_connections++;
    }
    if (call->is_for_port) return 0;
    error_format(err, EAGAIN, "the server has its limit of %" PRIu64 " connections to sandboxes' ports",
                 most);
    return error_remedy(err, "close some, or raise its --max-connections, of which they get half");
}

void dial_start(struct call *call) {
    const struct dial *dial = call->state;
    struct error err;
    kiln_error cause;
    if (dial_reserve(call, &err) < 0) return call_fail(call, &err);
    if (kiln_port_connect(call->tenant->sandbox, dial->port, on_answer, call, &cause) < 0)
        return fail(call, &cause);
    call_hold(call);
}
