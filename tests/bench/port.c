#include "tests/bench/port.h"

#include "host/broker/dial.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "tests/bench/bench.h"
#include <fcntl.h>
#include <string.h>
#include <sys/un.h>

#define PATIENCE_MS 60000

static bool is_accepted(int fd, int port) {
    if (fcntl(fd, F_SETFL, 0) < 0 || dprintf(fd, "CONNECT %d\n", port) < 0) return false;
    for (char byte; read(fd, &byte, 1) == 1;)
        if (byte == '\n') return true;
    return false;
}

int port_open(const char *socket_path, int port) {
    for (double give_up_ms = now_ms() + PATIENCE_MS; now_ms() < give_up_ms; usleep(1000)) {
        AUTO_CLOSE int fd = dial_socket(socket_path);
        if (fd >= 0 && is_accepted(fd, port)) return take_fd(&fd);
    }
    die("nothing in the guest listens on port %d", port);
}

int port_listen(const char *socket_path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    unlink(socket_path);
    if (text_format(address.sun_path, sizeof address.sun_path, "%s", socket_path) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        die("listen at %s: %m", socket_path);
    return fd;
}

void port_write_with_fd(int fd, const char *text, int passed_fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof passed_fd)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)text, strlen(text)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof passed_fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &passed_fd, sizeof passed_fd);
    if (sendmsg(fd, &message, 0) < 0) die("pass a descriptor: %m");
}

void port_write(int fd, const void *bytes, size_t len) {
    if (write_all(fd, bytes, len) < 0) die("write to a guest's port: %m");
}

void port_read(int fd, void *bytes, size_t len) {
    if (recv(fd, bytes, len, MSG_WAITALL) != (ssize_t)len) die("a guest's port closed early");
}
