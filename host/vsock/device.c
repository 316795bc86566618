/* Turns epoll's events into work for the router and the vhost-user back end. */
#include "host/vsock/device.h"

#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <sys/socket.h>

static int watch(int epoll_fd, int fd, void *tag) {
    struct epoll_event event = {EPOLLIN, {.ptr = tag}};
    return fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? -1 : epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

int vsock_device_init(struct vsock_device *device, int vmm_fd, int listen_fd, uint32_t port_seed,
                      struct error *err) {
    AUTO_CLOSE int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_fd < 0) return error_errno(err, "create an epoll set");
    if (watch(epoll_fd, vmm_fd, &device->vhost) < 0) return error_errno(err, "watch the VMM's socket");
    if (watch(epoll_fd, listen_fd, &device->listen_fd) < 0) return error_errno(err, "watch for clients");

    *device = (struct vsock_device){.epoll_fd = take_fd(&epoll_fd), .listen_fd = listen_fd};
    struct vhost_ring *rings = device->vhost.rings;
    vhost_init(&device->vhost, vmm_fd, device->epoll_fd);
    vsock_router_init(&device->router, &rings[VHOST_RX].queue, &rings[VHOST_TX].queue, port_seed);
    return 0;
}

void vsock_device_free(struct vsock_device *device) {
    vsock_router_free(&device->router);
    vhost_free(&device->vhost);
    close_fd(&device->epoll_fd);
}

int vsock_device_timeout_ms(const struct vsock_device *device, uint64_t now_ms) {
    uint64_t due_ms = vsock_router_due_ms(&device->router);
    if (due_ms == UINT64_MAX) return -1;
    return due_ms > now_ms ? (int)(due_ms - now_ms) : 0;
}

int vsock_device_wait(struct vsock_device *device, int timeout_ms, struct error *err) {
    int count = epoll_wait(device->epoll_fd, device->events, COUNT_OF(device->events), timeout_ms);
    device->event_count = MAX(count, 0);
    return count < 0 && errno != EINTR ? error_errno(err, "wait for events") : 0;
}

static int accept_client(struct vsock_device *device, struct error *err) {
    int fd = accept4(device->listen_fd, NULL, NULL, SOCK_NONBLOCK);
    if (fd < 0) return errno == EAGAIN || errno == ECONNABORTED ? 0 : error_errno(err, "accept a client");
    vsock_router_add(&device->router, fd, device->epoll_fd);
    return 0;
}

int vsock_device_step(struct vsock_device *device, uint64_t now_ms, struct error *err) {
    bool has_request = false, has_client = false;
    for (int i = 0; i < device->event_count; i++) {
        void *tag = device->events[i].data.ptr;
        if (tag == &device->vhost)
            has_request = true;
        else if (tag == &device->listen_fd)
            has_client = true;
        else if (tag) /* a kick has none: every step looks at the rings */
            vsock_conn_on_events(tag, device->events[i].events);
    }
    device->event_count = 0;
    device->router.now_ms = now_ms;

    /* The rings come first, so that a guest's last words pass before the request that stops them. */
    if (vsock_router_work(&device->router, err) < 0) return -1;
    if (has_client && accept_client(device, err) < 0) return -1;
    if (has_request && vhost_serve(&device->vhost, err) < 0) return -1;
    vsock_router_set_running(&device->router, vhost_is_running(&device->vhost));
    return 0;
}
