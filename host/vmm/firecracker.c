/* Firecracker. Its keeper tells it what the VM is to have, over its API. */
#include "host/vmm/firecracker.h"

#include "host/keeper/control.h"
#include "host/vmm/backend.h"
#include "protocol/boot.h"
#include <stdlib.h>
#include <unistd.h>

static int find(char path[static PATH_MAX], struct error *err) {
    const char *given = secure_getenv("KILN_FIRECRACKER");
    if (!given || !given[0]) {
        if (program_find(&(struct program){"firecracker", ""}, path, err) == 0) return 0;
    } else if (realpath(given, path) && access(path, X_OK) == 0) {
        return 0;
    } else {
        error_format_errno(err, "KILN_FIRECRACKER: %s", given);
    }
    return error_remedy(err, FIRECRACKER_REMEDY);
}

static int check(struct error *err) {
    return kvm_check(err) < 0 ? -1 : find((char[PATH_MAX]){0}, err);
}

/* With PCI, the guest needs the same drivers as under QEMU. */
static void add_arguments(const struct backend *backend, const struct shape *shape, struct arguments *args) {
    (void)backend, (void)shape;
    ARGUMENTS_ADD(args, "--api-sock", (VMM_SOCKETS_PATH "/" VMM_API_SOCKET), "--enable-pci", "--level",
                  "Error");
}

/* It exits when the keyboard's controller is told to reset. A rootfs may have a supervisor that was baked
 * before there were disks without serial numbers. */
const struct backend firecracker_backend = {
    "firecracker",
    .driver = "firecracker",
    .find = find,
    .check = check,
    .add_arguments = add_arguments,
    .kernel_options = "reboot=k swiotlb=noforce " DISKS_IN_ORDER,
    .uses_kvm = true,
    .lacks = CAN_PLUG_VOLUMES | CAN_JOIN_BRIDGE | CAN_HAVE_DEVICES | CAN_BOOT_KERNEL | CAN_HAVE_MANY_CPUS,
    .shuns = CAN_BOOT_ROOTFS,
    .frames_tunnels = true,
    .saves_all_pages = true,
    .memory_copies = 2,
};
