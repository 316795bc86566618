/* The worker that mounts the sandbox's volumes. */
#include "guest/boot.h"
#include "guest/mounts.h"
#include "guest/workers/workers.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#define POLL_US 10000

/* A disk that is being plugged in has its name a moment before it can be opened. */
static int open_disk(size_t index, uint64_t until_ms, char device[static PATH_MAX], struct error *err) {
    char serial[32];
    snprintf(serial, sizeof serial, VOLUME_SERIAL, index);
    do {
        int fd = boot_look_for_disk(serial, device) ? open(device, O_RDONLY | O_CLOEXEC) : -1;
        if (fd >= 0) return fd;
        usleep(POLL_US);
    } while (monotonic_ms() < until_ms);
    return error_set(err, ENODEV, "a disk did not appear; a restored kernel needs CONFIG_HOTPLUG_PCI_ACPI");
}

/* A VM can end with no warning, as at the end of its lifetime. Linux would by then hold half a minute's
 * writes in memory. */
static void hasten_writeback(void) {
    write_text_at(AT_FDCWD, "/proc/sys/vm/dirty_expire_centisecs", "100");
    write_text_at(AT_FDCWD, "/proc/sys/vm/dirty_writeback_centisecs", "100");
}

/* Another sandbox may have written it, so its devices and set-id programs count for nothing. */
static int mount_volume(size_t index, const char *path, uint64_t until_ms, struct error *err) {
    char device[PATH_MAX];
    int is_read_only;
    AUTO_CLOSE int fd = open_disk(index, until_ms, device, err);
    if (fd < 0) return -1;
    if (ioctl(fd, BLKROGET, &is_read_only) < 0) return error_errno(err, "examine %s", device);
    struct mount volume = {"ext4", path, MS_NOSUID | MS_NODEV | MS_NOATIME | (is_read_only ? MS_RDONLY : 0),
                           is_read_only ? "errors=continue"
                                        : "errors=remount-ro,noinit_itable,discard,commit=1"};
    if (!is_read_only) hasten_writeback();
    return mount_one(device, &volume, err);
}

int work_mount(struct work *work, struct error *err) {
    const struct start *start = work->start;
    uint64_t until_ms = monotonic_ms() + start->patience_ms;
    for (size_t i = 0; start->paths[i]; i++)
        if (mount_volume(i, start->paths[i], until_ms, err) < 0) return -1;
    return 0;
}
