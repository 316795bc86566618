#include "host/egress/dialler.h"

#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <netinet/tcp.h>
#include <string.h>

#define LAST_ADDRESS_MS 30000
#define OTHER_ADDRESS_MS 4000
#define KEEPALIVE_S 120

struct dialler {
    uv_loop_t *loop;
    struct dial_order order; /* with a proxy, its addresses and port become that one's */
    struct query query;
    size_t tried;
    struct watch *watch;
    struct alarm *alarm;
    int error; /* of the latest address */
    struct handshake handshake;
    int wanted; /* by the handshake, once that has begun */
};

static void finish(struct dialler *dialler, const struct error *error) {
    struct ip ip = dialler->order.addresses.each[MAX(dialler->tried, 1) - 1];
    int fd = error ? -1 : watch_take(&dialler->watch);
    watch_close(&dialler->watch);
    alarm_stop(dialler->alarm);
    dialler->order.on_done(dialler->order.data, fd, dialler->handshake.proxy.kind ? NULL : &ip, error);
}

static void shake_hands(struct dialler *dialler) {
    struct handshake *handshake = &dialler->handshake;
    struct error err;
    if (!dialler->wanted) {
        alarm_set(dialler->alarm, LAST_ADDRESS_MS);
        dialler->wanted = handshake_begin(handshake, &err);
    }
    while (dialler->wanted > 0) {
        int fd = dialler->watch->fd;
        ssize_t len = buffer_send(&handshake->out, fd) < 0
                          ? -1
                          : buffer_read(&handshake->in, fd, (size_t)dialler->wanted);
        if (len < 0 && errno == EAGAIN) {
            watch_for_writing(dialler->watch, handshake->out.len > 0);
            return;
        }
        dialler->wanted =
            len > 0 ? handshake_advance(handshake, &err) : error_set(&err, ECONNRESET, "the proxy hung up");
    }
    finish(dialler, dialler->wanted < 0 ? &err : NULL);
}

static void try_next(void *data);

static void on_ready(void *data) {
    struct dialler *dialler = data;
    int error = 0;
    getsockopt(dialler->watch->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (error && !dialler->wanted) {
        dialler->error = error;
        try_next(dialler);
    } else if (dialler->handshake.proxy.kind) {
        shake_hands(dialler);
    } else {
        finish(dialler, NULL);
    }
}

static int connect_to(struct dialler *dialler, const struct ip *ip) {
    union socket_address address = ip_with_port(ip, dialler->order.port);
    AUTO_CLOSE int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, &address.any, sizeof address) < 0 && errno != EINPROGRESS)) return -1;
    setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_S}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    if (!(dialler->watch = watch_open(dialler->loop, take_fd(&fd), on_ready, dialler))) return -1;
    watch_for_writing(dialler->watch, true);
    return 0;
}

static void try_next(void *data) {
    struct dialler *dialler = data;
    const struct addresses *addresses = &dialler->order.addresses;
    watch_close(&dialler->watch);
    while (dialler->tried < addresses->count && !dialler->wanted) {
        if (connect_to(dialler, &addresses->each[dialler->tried++]) == 0) {
            dialler->error = ETIMEDOUT;
            alarm_set(dialler->alarm, dialler->tried < addresses->count ? OTHER_ADDRESS_MS : LAST_ADDRESS_MS);
            return;
        }
        dialler->error =
            OR_DEFAULT(dialler->error, errno); /* a host without IPv6 fails so after the true cause */
    }
    struct error err;
    error_format(&err, dialler->error, "%s%s", dialler->handshake.proxy.kind ? "reach the proxy: " : "",
                 strerror(dialler->error));
    finish(dialler, &err);
}

static void on_proxy_found(struct query *query, const struct addresses *addresses,
                           const struct error *error) {
    struct dialler *dialler = CONTAINER_OF(query, struct dialler, query);
    dialler->order.addresses = *addresses;
    if (error)
        finish(dialler, error);
    else
        try_next(dialler);
}

/* Returns 1 if the proxy's address is still to come. */
static int aim_at_proxy(struct dialler *dialler, struct error *err) {
    struct dial_order *order = &dialler->order;
    struct handshake *handshake = &dialler->handshake;
    *handshake = (struct handshake){*order->proxy, .port = order->port};
    snprintf(handshake->host, sizeof handshake->host, "%s", order->host);
    order->port = order->proxy->port;
    order->addresses.count = 1;
    if (ip_parse(order->addresses.each, order->proxy->host)) return 0;
    return resolver_ask(order->resolver, order->proxy->host, &dialler->query, err) < 0 ? -1 : 1;
}

int dialler_open(uv_loop_t *loop, const struct dial_order *order, struct dialler **out, struct error *err) {
    AUTO(dialler_close) struct dialler *dialler = malloc(sizeof *dialler);
    if (!dialler) return error_no_memory(err);
    *dialler = (struct dialler){loop, *order, .query.on_answer = on_proxy_found,
                                .alarm = alarm_open(loop, try_next, dialler)};
    if (!dialler->alarm) return error_no_memory(err);
    int waits = order->proxy ? aim_at_proxy(dialler, err) : 0;
    if (waits < 0) return -1;
    if (!waits) alarm_set(dialler->alarm, 0);
    *out = TAKE(dialler);
    return 0;
}

void dialler_close(struct dialler **owned) {
    AUTO_FREE struct dialler *dialler = TAKE(*owned);
    if (!dialler) return;
    list_remove(&dialler->query.node);
    watch_close(&dialler->watch);
    alarm_close(&dialler->alarm);
    handshake_free(&dialler->handshake);
}
