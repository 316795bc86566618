/* kiln's own routes for a sandbox's ports: a plain TCP connection to one, and a link to one. */
#include "host/api/ports/dial.h"
#include "host/api/ports/link.h"
#include "host/api/ports/name.h"
#include "host/api/ports/protocol.h"
#include "host/api/router.h"
#include "host/http/stream.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define PORT "/kiln/v1/sandboxes/*/ports/*"

/* Returns 0, having answered the call, if the path has none. */
static uint32_t read_port(struct call *call) {
    struct error err;
    uint32_t port = port_of_text(call->segments[1]);
    if (port_check(port, &err) == 0) return port;
    call_fail(call, &err);
    return 0;
}

static void audit(const struct call *call, const char *deed, uint32_t port) {
    char text[64];
    snprintf(text, sizeof text, "%s port %u", deed, port);
    tenant_audit(call->tenant, call->caller.name, "port", text, json_pack("{si}", "port", (int)port));
}

static void on_connected(struct call *call, int fd) {
    AUTO_CLOSE int owned = fd;
    struct stream *stream = stream_open(call->service->loop, NULL, NULL, NULL);
    if (!stream || stream_start(stream, take_fd(&owned)) < 0) {
        stream_close(&stream);
        return call_fail(call, &NO_MEMORY);
    }
    call_switch(call, HTTP_HEADERS({"Upgrade", PORT_PROTOCOL}), stream);
    audit(call, "connected to", ((const struct dial *)call->state)->port);
}

static void connect_to_port(struct call *call) {
    uint32_t port = read_port(call);
    if (!port) return;
    if (strcasecmp(OR_DEFAULT(http_upgrade(call->exchange), ""), PORT_PROTOCOL) != 0)
        return call_refuse(call, EINVAL,
                           "this route needs the headers 'Connection: Upgrade' and 'Upgrade: " PORT_PROTOCOL
                           "'");
    struct dial *dial = call_attach(call, NULL, sizeof *dial);
    if (!dial) return;
    *dial = (struct dial){call, port, .on_connected = on_connected};
    call_wake(call, dial_start);
}

static void give_link(struct call *call) {
    uint32_t port = read_port(call);
    if (port && link_give(call, port) && call->tenant->wishes.is_private) audit(call, "made a link to", port);
}

const struct route port_routes[] = {
    {"GET", PORT, connect_to_port, .access = FOR_OWNER},
    {"POST", PORT "/link", give_link, .access = FOR_OWNER, TAKES_JSON},
    {0},
};
