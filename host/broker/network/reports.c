/* Queues what the caller is to be told of connections, until the sandbox is next served. */
#include "host/broker/boundary.h"
#include "host/broker/network/state.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

/* Refusals cost a guest nothing, and each is a line in somebody's log. */
#define COMPLAINTS_PER_S 10
#define COMPLAINT_BURST 200

struct report {
    struct list node;
    struct kiln_connection connection;
    kiln_error error;
    char host[ENDPOINT_TEXT_BYTES], address[IP_TEXT_BYTES], rule[ENDPOINT_TEXT_BYTES];
};

bool pace_allows(struct pace *pace, uv_loop_t *loop, uint64_t per_s, uint64_t burst) {
    uint64_t now_us = 1000 * uv_now(loop), cost_us = 1000000 / per_s;
    uint64_t full_at_us = MAX(pace->full_at_us, now_us) + cost_us;
    if (full_at_us - now_us > burst * cost_us) return false;
    pace->full_at_us = full_at_us;
    return true;
}

static const char *keep(char *room, size_t size, const char *text) {
    text_escape(room, size, OR_DEFAULT(text, ""), text ? strlen(text) : 0, TEXT_ONE_LINE);
    return room;
}

void reports_add(struct network *network, const struct kiln_connection *connection,
                 const struct error *error) {
    bool is_complaint = connection->passage == KILN_REFUSED || connection->passage == KILN_UNREACHABLE;
    if (!network->terms.options.on_connection) return;
    struct report *report = !is_complaint || pace_allows(&network->complaints, network->sandbox->broker->loop,
                                                         COMPLAINTS_PER_S, COMPLAINT_BURST)
                                ? calloc(1, sizeof *report)
                                : NULL;
    if (!report) {
        network->unreported++;
        return;
    }
    struct kiln_connection *kept = memcpy(&report->connection, connection, sizeof *connection);
    kept->host = keep(report->host, sizeof report->host, connection->host);
    kept->address = keep(report->address, sizeof report->address, connection->address);
    kept->rule = keep(report->rule, sizeof report->rule, connection->rule);
    kept->error = error ? &report->error : NULL;
    if (error) error_export(error, &report->error);
    kept->unreported = network->unreported;
    network->unreported = 0;
    list_append(&network->reports, &report->node);
    sandbox_wake(network->sandbox);
}

void reports_deliver(struct network *network) {
    const struct kiln_network_options *options = &network->terms.options;
    for (struct list *node; (node = list_pop(&network->reports));) {
        AUTO_FREE struct report *report = CONTAINER_OF(node, struct report, node);
        if (options->on_connection)
            options->on_connection(network->sandbox, &report->connection, options->data);
    }
}
