/* Listens on the host, and carries each connection to a port of the guest's. */
#include "host/broker/boundary.h"
#include "host/broker/network/summons.h"
#include "protocol/base/cleanup.h"
#include <netinet/tcp.h>

#define RETRY_MS 100 /* when no descriptor is left */

struct kiln_forward {
    struct list node;
    struct network *network;
    uint16_t guest_port, host_port;
    struct watch *listener;
    struct alarm *retry;
    struct list clients;
    size_t count;
};

struct client {
    struct list node;
    kiln_forward *forward;
    int fd;
    struct summons summons;
    struct ferry ferry;
};

static void client_free(struct client *client) {
    client->forward->count--;
    list_remove(&client->node);
    summons_cancel(&client->summons);
    ferry_close(&client->ferry);
    close_fd(&client->fd);
    free(client);
}

static void on_ferry_end(struct ferry *ferry, const struct error *error) {
    (void)error;
    client_free(CONTAINER_OF(ferry, struct client, ferry));
}

static void on_dialled(struct summons *summons, int fd, const struct error *error) {
    struct client *client = CONTAINER_OF(summons, struct client, summons);
    uv_loop_t *loop = client->forward->network->sandbox->broker->loop;
    if (error || ferry_start(&client->ferry, loop, fd, take_fd(&client->fd), &(struct error){0}) < 0)
        client_free(client);
}

static void on_retry(void *data) {
    watch_for(((kiln_forward *)data)->listener, UV_READABLE);
}

static void on_client(void *data) {
    kiln_forward *forward = data;
    AUTO_CLOSE int fd = accept4(forward->listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && errno != EAGAIN) {
        watch_for(forward->listener, 0);
        alarm_set(forward->retry, RETRY_MS);
    }
    struct client *client = fd >= 0 && forward->count < MAX_INBOUND_TUNNELS ? malloc(sizeof *client) : NULL;
    if (!client) return;
    setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    *client = (struct client){.forward = forward,
                              .fd = take_fd(&fd),
                              .summons = {.port = forward->guest_port, .on_done = on_dialled},
                              .ferry.on_end = on_ferry_end};
    list_append(&forward->clients, &client->node);
    forward->count++;
    if (summons_start(&client->summons, forward->network, &(struct error){0}) < 0) client_free(client);
}

static int listen_on(kiln_forward *forward, const char *text, struct error *err) {
    uv_loop_t *loop = forward->network->sandbox->broker->loop;
    struct ip ip;
    int port = -1;
    if (!endpoint_parse_ip(text, &ip, &port)) {
        error_format(err, EINVAL, "\"%.300s\" is not an address with a port", text);
        return error_remedy(err, "write one such as 127.0.0.1:8000 or [::1]:0");
    }
    union socket_address address = ip_with_port(&ip, (uint16_t)port);
    AUTO_CLOSE int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &address.any, sizeof address) < 0 || listen(fd, MAX_INBOUND_TUNNELS) < 0 ||
        getsockname(fd, &address.any, &(socklen_t){sizeof address}) < 0 ||
        !(forward->listener = watch_open(loop, take_fd(&fd), on_client, forward)))
        return error_errno(err, "listen on %s", text);
    forward->host_port = ntohs(address.ip4.sin_port);
    return (forward->retry = alarm_open(loop, on_retry, forward)) ? 0 : error_no_memory(err);
}

int kiln_forward_open(kiln_sandbox *sandbox, uint32_t port, const char *address, kiln_forward **forward,
                      kiln_error *err) {
    struct error fault = NO_MEMORY;
    kiln_forward *made = NULL;
    if (sandbox_check_open(sandbox, &fault) < 0 ||
        check_range("a port", port, 1, UINT16_MAX, "", &fault) < 0 || !network_of(sandbox) ||
        !(made = malloc(sizeof *made)))
        return error_export(&fault, err);
    *made = (kiln_forward){.network = sandbox->network, .guest_port = (uint16_t)port};
    list_init(&made->clients);
    list_append(&sandbox->network->forwards, &made->node);
    if (listen_on(made, OR_DEFAULT(address, "127.0.0.1:0"), &fault) < 0) {
        kiln_forward_close(made);
        return error_export(&fault, err);
    }
    if (forward) *forward = made;
    return 0;
}

uint32_t kiln_forward_port(const kiln_forward *forward) {
    return forward->host_port;
}

static void stop(kiln_forward *forward) {
    watch_close(&forward->listener);
    alarm_close(&forward->retry);
    LIST_EACH (struct client, client, &forward->clients, node) client_free(client);
}

void kiln_forward_close(kiln_forward *forward) {
    stop(forward);
    list_remove(&forward->node);
    free(forward);
}

void forwards_stop(struct network *network) {
    LIST_EACH (kiln_forward, forward, &network->forwards, node) stop(forward);
}

void forwards_free(struct network *network) {
    LIST_EACH (kiln_forward, forward, &network->forwards, node) kiln_forward_close(forward);
}
