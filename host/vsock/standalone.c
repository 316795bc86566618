#include "host/vsock/standalone.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define ABOVE_TARGETS 16

/* Once confined, the device cannot remove its socket, so the next one does. */
static bool is_abandoned(const struct sockaddr_un *address) {
    struct stat status;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    return lstat(address->sun_path, &status) == 0 && S_ISSOCK(status.st_mode) && fd >= 0 &&
           connect(fd, (const struct sockaddr *)address, sizeof *address) < 0 && errno == ECONNREFUSED;
}

static int listen_at(const char *path, struct error *err) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (text_format(address.sun_path, sizeof address.sun_path, "%s", path) < 0)
        return error_errno(err, "%s", path);
    if (is_abandoned(&address)) unlink(path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, 64) < 0)
        return error_errno(err, "listen at %s", path);
    int moved = fcntl(fd, F_DUPFD, ABOVE_TARGETS);
    return moved < 0 ? error_errno(err, "listen at %s", path) : moved;
}

int standalone_open(const char *vmm_path, int vmm_fd, const char *host_path, int listen_fd,
                    struct error *err) {
    umask(077); /* whoever can connect to either socket has the VM */
    AUTO_CLOSE int for_hosts = listen_at(host_path, err);
    AUTO_CLOSE int for_vmm = for_hosts < 0 ? -1 : listen_at(vmm_path, err);
    if (for_vmm < 0) return -1;
    if (dup2(for_hosts, listen_fd) < 0) return error_errno(err, "listen at %s", host_path);

    int vmm = accept(for_vmm, NULL, NULL);
    unlink(vmm_path);
    if (vmm < 0 || dup2(vmm, vmm_fd) < 0) return error_errno(err, "accept QEMU at %s", vmm_path);
    if (vmm != vmm_fd) close(vmm);
    return 0;
}
