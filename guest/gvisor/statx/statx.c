/* kiln-statx.so: preloaded into programs under a gVisor from before 2023, such as Debian 12's. That refuses
 * the flag AT_NO_AUTOMOUNT, which ls and stat always give, and which means nothing there. This links to
 * nothing, so that it fits any version of the C library. */
#include <linux/fcntl.h>
#include <linux/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int statx(int folder_fd, const char *path, int flags, unsigned mask,
                                                 struct statx *status);

int statx(int folder_fd, const char *path, int flags, unsigned mask, struct statx *status) {
    return (int)syscall(SYS_statx, folder_fd, path, flags & ~AT_NO_AUTOMOUNT, mask, status);
}
