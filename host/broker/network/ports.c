/* The caller's connections to a guest's ports. */
#include "host/broker/boundary.h"
#include "host/broker/network/summons.h"
#include "protocol/base/cleanup.h"

struct visit {
    struct summons summons;
    struct network *network;
    struct list due;
    kiln_port_cb on_done;
    void *data;
    int fd;
    kiln_error error;
};

static void on_dialled(struct summons *summons, int fd, const struct error *error) {
    struct visit *visit = CONTAINER_OF(summons, struct visit, summons);
    visit->fd = fd;
    if (error) error_export(error, &visit->error);
    list_append(&visit->network->due_visits, &visit->due);
    sandbox_wake(visit->network->sandbox);
}

void ports_serve(struct network *network) {
    for (struct list *node; (node = list_pop(&network->due_visits));) {
        AUTO_FREE struct visit *visit = CONTAINER_OF(node, struct visit, due);
        network->visit_count--;
        if (visit->on_done)
            visit->on_done(network->sandbox, visit->fd, visit->fd < 0 ? &visit->error : NULL, visit->data);
        else
            close_fd(&visit->fd);
    }
}

static int start(kiln_sandbox *sandbox, uint32_t port, kiln_port_cb on_done, void *data, struct error *err) {
    if (sandbox_check_open(sandbox, err) < 0 || check_range("a port", port, 1, UINT16_MAX, "", err) < 0)
        return -1;
    struct network *network = network_of(sandbox);
    if (network && network->visit_count >= MAX_INBOUND_TUNNELS)
        return error_set(err, EAGAIN, "%d connections are waiting for the sandbox already",
                         MAX_INBOUND_TUNNELS);
    AUTO_FREE struct visit *visit = network ? malloc(sizeof *visit) : NULL;
    if (!visit) return error_no_memory(err);
    *visit = (struct visit){
        {.port = (uint16_t)port, .on_done = on_dialled}, network, .on_done = on_done, .data = data};
    if (summons_start(&visit->summons, network, err) < 0) return -1;
    network->visit_count++;
    visit = NULL;
    return 0;
}

int kiln_port_connect(kiln_sandbox *sandbox, uint32_t port, kiln_port_cb on_done, void *data,
                      kiln_error *err) {
    struct error fault;
    return start(sandbox, port, on_done, data, &fault) < 0 ? error_export(&fault, err) : 0;
}
