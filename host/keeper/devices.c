#include "host/keeper/devices.h"

#include "host/keeper/arguments.h"
#include "host/vmm/vfio.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <sys/file.h>

_Static_assert(MAX_DEVICES < JAIL_MAX_NODES, "each may be of a group of its own");

static struct arguments mounts;

/* The kernel lets a group be opened once. The lock covers the time until QEMU has done that. */
static int claim_group(int group, const char *node, const char *address, struct error *err) {
    int lock_fd = open(arguments_format(&mounts, "/sys/kernel/iommu_groups/%d", group), O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int fd =
        lock_fd < 0 || flock(lock_fd, LOCK_EX | LOCK_NB) < 0 ? -1 : open(node, O_RDWR | O_CLOEXEC);
    if (fd >= 0) return 0;
    if (errno != EBUSY && errno != EAGAIN) return error_errno(err, "open %s", node);
    error_format(err, EBUSY,
                 "the device %s, or another of its IOMMU group, is in use by another sandbox or VM", address);
    return error_remedy(err, "end that, or wait for it");
}

static int take(const char *address, struct jail *jail, struct error *err) {
    AUTO_CLOSE int root_fd = open("/", O_PATH | O_CLOEXEC);
    int group = vfio_find_group(root_fd, address, err);
    if (group < 0) return -1;
    ARGUMENTS_ADD(&mounts, "--ro-bind", arguments_format(&mounts, "/" PCI_DEVICE_FOLDER, address),
                  arguments_format(&mounts, VMM_DEVICE_PATH, address));
    const char *node = arguments_format(&mounts, VFIO_GROUP_NODE, group), **slot = jail->nodes;
    for (; *slot; slot++)
        if (strcmp(*slot, node) == 0) return 0;
    *slot = node;
    return claim_group(group, node, address, err);
}

int devices_take(const struct plan *plan, struct jail *jail, struct error *err) {
    const char *list = plan->devices;
    if (!list[0]) return 0;
    jail->nodes[0] = VFIO_NODE;
    jail->more = mounts.argv;
    jail->locked_bytes = vfio_pinned_bytes(plan->memory_bytes);
    struct pci_address address;
    for (int count = 0; count < MAX_DEVICES && vfio_next(&list, &address); count++)
        if (take(address.text, jail, err) < 0) return -1;
    return arguments_check(&mounts, err);
}
