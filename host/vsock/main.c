/* kiln-vsock: the virtio-vsock device of one QEMU guest, as a vhost-user back end. See docs/vsock.md. */
#include "host/vsock/confine.h"
#include "host/vsock/device.h"
#include "host/vsock/standalone.h"
#include "protocol/base/io.h"
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/resource.h>

enum { VMM_FD = 3, LISTEN_FD = 4 };

static int start(struct vsock_device *device, struct error *err) {
    uint32_t port_seed;
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE,
              &(struct rlimit){MIN(2 * VSOCK_MAX_CONNECTIONS, files.rlim_max), files.rlim_max});
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR) return error_errno(err, "ignore SIGPIPE");
    if (getrandom(&port_seed, sizeof port_seed, 0) < 0) return error_errno(err, "draw the first port");
    if (vsock_device_init(device, VMM_FD, LISTEN_FD, port_seed, err) < 0) return -1;
    return vsock_confine(VMM_FD, LISTEN_FD, err);
}

static int turn(struct vsock_device *device, struct error *err) {
    if (vsock_device_wait(device, vsock_device_timeout_ms(device, monotonic_ms()), err) < 0) return -1;
    return vsock_device_step(device, monotonic_ms(), err);
}

int main(int argc, char **argv) {
    static struct vsock_device device;
    struct error err;
    int result = 0;
    if (argc == 3)
        result = standalone_open(argv[1], VMM_FD, argv[2], LISTEN_FD, &err);
    else if (argc != 1)
        result = error_set(&err, EINVAL, "usage: kiln-vsock SOCKET_FOR_QEMU SOCKET_FOR_KILN");
    if (result == 0) result = start(&device, &err);
    while (result == 0) result = turn(&device, &err);

    if (err.code == VHOST_CLOSED) return 0;
    (void)fprintf(stderr, "kiln-vsock: %s\n", err.message);
    return 1;
}
