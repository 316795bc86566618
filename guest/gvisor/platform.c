/* The platform on which the supervisor is PID 1 of a gVisor sandbox, whose root is ready and writable. */
#include "guest/gvisor/gvisor.h"
#include "guest/mounts.h"
#include "guest/user.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* See statx/statx.c. */
static int mend_statx(struct error *err) {
    struct statx status;
    if (statx(AT_FDCWD, "/", AT_NO_AUTOMOUNT, 0, &status) == 0) return 0;
    mkdir("/etc", 0755);
    AUTO_CLOSE int fd = open("/etc/ld.so.preload", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    return fd < 0 || dprintf(fd, "\n" GVISOR_STATX "\n") < 0 ? error_errno(err, "write /etc/ld.so.preload")
                                                             : 0;
}

static int boot(struct error *err) {
    umount("/tmp"); /* gVisor has put it in memory, where a VM has it on its disk */
    if (getenv(GVISOR_HAS_STACK)) user_follow_containers();
    char shared[48];
    snprintf(shared, sizeof shared, "mode=1777,size=%" PRIu64, warden_memory_bytes() / 2);
    if (mount_one("tmpfs", &(struct mount){"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, shared}, err) < 0 ||
        mount_one("tmpfs", &(struct mount){"tmpfs", LEASE_FOLDER, MS_NOSUID | MS_NODEV, "mode=711"}, err) < 0)
        return -1;
    return mend_statx(err);
}

static bool was_started_by_kiln(void) {
    return true;
}

/* Off descriptor 0, which each child would otherwise hold until its own is in place. The host waits for a
 * byte. */
static int take_stdin(struct error *err) {
    int fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || dup2(null, STDIN_FILENO) < 0 || write_all(fd, "", 1) < 0)
        return error_errno(err, "take the host's socket");
    return fd;
}

static int receive_connection(int listener) {
    int fd;
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof fd)];
    } rights = {.room = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){(char[1]){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    do {
        if (recvmsg(listener, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) <= 0) return -1;
    } while (rights.header.cmsg_type != SCM_RIGHTS && (message.msg_controllen = sizeof rights));
    memcpy(&fd, CMSG_DATA(&rights.header), sizeof fd);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    return fd;
}

/* The sandbox ends with its PID 1, and has no disk to write out. */
static void power_off(void) {
    _exit(0);
}

static void amend_stats(struct stats *stats) {
    stats->cpu_ms = cells_cpu_ms();
    stats->memory_total_bytes = warden_memory_bytes();
    stats->memory_used_bytes = MIN(warden_used_memory_bytes(), stats->memory_total_bytes);
    stats->disk_total_bytes = strtoull(OR_DEFAULT(getenv(GVISOR_DISK_BYTES), ""), NULL, 10);
}

const struct platform gvisor_platform = {
    .boot = boot,
    .was_started_by_kiln = was_started_by_kiln,
    .listen = take_stdin,
    .accept = receive_connection,
    .power_off = power_off,
    .amend_stats = amend_stats,
    .hides_hang_ups = true,
    .needs_ringers = true,
    .containment = &counted_containment,
    .catcher = &redirecting_catcher,
};
