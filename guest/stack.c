#include "guest/stack.h"

#include "guest/mounts.h"
#include "protocol/base/cleanup.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <limits.h>
#include <linux/blkpg.h>
#include <string.h>
#include <sys/ioctl.h>

/* A partition needs no module, as a loop device would. */
static int add_partition(int disk_fd, int number, struct stack_layer layer) {
    struct blkpg_partition partition = {(long long)layer.offset, (long long)layer.size_bytes, .pno = number};
    return ioctl(disk_fd, BLKPG,
                 &(struct blkpg_ioctl_arg){BLKPG_ADD_PARTITION, 0, sizeof partition, &partition});
}

int stack_mount(const char *device, const char *parent, char list[static STACK_LIST_BYTES],
                struct error *err) {
    struct stack_head head;
    AUTO_CLOSE int fd = open(device, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, &head, sizeof head) != sizeof head ||
        memcmp(head.magic, STACK_MAGIC, sizeof head.magic) != 0)
        return 0;
    if (head.count == 0 || head.count > STACK_MAX_LAYERS)
        return error_set(err, EINVAL, "the image's list of layers is damaged");

    char *end = list;
    for (int number = (int)head.count; number > 0; number--) {
        char partition[PATH_MAX + 16], folder[32];
        snprintf(partition, sizeof partition, "%s%d", device, number);
        snprintf(folder, sizeof folder, "%.6s/%d", parent, number);
        if (add_partition(fd, number, head.layers[number - 1]) < 0 || !mount_read_only(partition, folder))
            return error_errno(err, "mount layer %d of the image", number);
        end = stpcpy(stpcpy(end, folder), number > 1 ? ":" : "");
    }
    return 1;
}
