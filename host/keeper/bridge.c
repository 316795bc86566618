#include "host/keeper/bridge.h"

#include "host/keeper/programs.h"
#include "host/keeper/storage.h"
#include "protocol/base/cleanup.h"
#include <net/if.h>
#include <string.h>
#include <sys/socket.h>

#define HELPER "/usr/lib/qemu/qemu-bridge-helper"

static int receive_fd(int socket_fd, struct error *err) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    int fd;
    if (recvmsg(socket_fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0 || !CMSG_FIRSTHDR(&message))
        return error_set(err, EPROTO, HELPER " gave no device");
    memcpy(&fd, CMSG_DATA((struct cmsghdr *)control), sizeof fd);
    return fd;
}

static int ask_helper(const char *bridge, struct error *err) {
    char option[sizeof "--br=" + IFNAMSIZ], output[256];
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "make a socket");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1], log_fd = storage_scratch(err);
    if (log_fd < 0) return -1;
    snprintf(option, sizeof option, "--br=%s", bridge);
    const char *const argv[] = {HELPER, "--use-vnet", option, "--fd=3", NULL};
    const int fds[] = {-1, log_fd, log_fd, theirs};
    pid_t pid = program_spawn(&(struct spawn){argv, fds, .fd_count = COUNT_OF(fds)}, err);
    if (pid < 0 || program_collect(pid, HELPER, log_fd, output, sizeof output, err) < 0) return -1;
    return receive_fd(ours, err);
}

int bridge_open_tap(const char *bridge, struct error *err) {
    if (if_nametoindex(bridge) == 0) {
        error_format(err, ENODEV, "this machine has no bridge named %s", bridge);
        return error_remedy(err, "see `ip link show type bridge`; kiln makes none");
    }
    int fd = ask_helper(bridge, err);
    if (fd >= 0) return fd;
    error_format_context(err, "join the bridge %s", bridge);
    return error_remedy(err,
                        "as root, add the line \"allow %s\" to /etc/qemu/bridge.conf, and run `setcap "
                        "cap_net_admin+ep " HELPER "`",
                        bridge);
}
