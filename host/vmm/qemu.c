/* QEMU, on KVM or on its own emulator, TCG. */
#include "host/disk/mount_table.h"
#include "host/keeper/control.h"
#include "host/vmm/backend.h"
#include "host/vmm/vfio.h"
#include "protocol/boot.h"
#include <inttypes.h>
#include <unistd.h>

/* What the emulator runs far more slowly than the code that programs fall back on. */
#define EMULATED_CPU "max,-erms,-fsrm,-la57,-pku,-pks,-mpx"

static void add_machine(struct arguments *args, const struct shape *shape, bool uses_kvm) {
    ARGUMENTS_ADD(args, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial",
                  "stdio");
    ARGUMENTS_ADD(args, "-sandbox",
                  "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
    /* A versioned machine with hot-plug, so that saved state can outlive a QEMU upgrade. */
    ARGUMENTS_ADD(args, "-machine", "pc-i440fx-7.2,memory-backend=ram,smm=off,usb=off,vmport=off,i8042=off");
    ARGUMENTS_ADD(args, "-accel", uses_kvm ? "kvm" : "tcg,tb-size=256", "-cpu",
                  uses_kvm ? "host" : EMULATED_CPU);
    ARGUMENTS_ADD(args, "-smp", arguments_format(args, "%" PRIu64, shape->cpus));
    ARGUMENTS_ADD(args, "-m", arguments_format(args, "%" PRIu64 "B", shape->memory_bytes));
}

static void add_kernel(struct arguments *args, const struct backend *backend, const struct shape *shape) {
    ARGUMENTS_ADD(args, "-kernel", VMM_KERNEL_PATH, "-append", backend_kernel_line(backend, shape, args));
    if (shape->start == START_FROM_KILNS_INITRAMFS)
        ARGUMENTS_ADD(args, "-initrd", arguments_format(args, "/proc/self/fd/%d", VMM_INITRAMFS_FD));
    if (shape->start == START_FROM_OWN_INITRD) ARGUMENTS_ADD(args, "-initrd", VMM_INITRD_PATH);
}

/* The kernel is in the saved memory. Of its loading, the state still names one of these two ROMs. */
static void add_incoming(struct arguments *args) {
    ARGUMENTS_ADD(args, "-incoming", "defer", "-option-rom", "pvh.bin", "-option-rom", "linuxboot_dma.bin");
}

/* The writable disk dies with its VM, or is copied, so flushes are ignored. A full host disk is an error, not
 * a pause. */
static void add_disks(struct arguments *args, const struct shape *shape) {
    ARGUMENTS_ADD(args, "-drive",
                  "id=image,if=none,format=raw,file.locking=off,readonly=on,file=" VMM_IMAGE_PATH);
    ARGUMENTS_ADD(args, "-device", "virtio-blk-pci,drive=image,serial=" IMAGE_SERIAL);
    ARGUMENTS_ADD(args, "-drive",
                  arguments_format(
                      args,
                      "id=disk,if=none,format=raw,file.locking=off,cache=unsafe,discard=unmap,werror=report,"
                      "throttling.bps-total=%" PRIu64 ",throttling.iops-total=%" PRIu64
                      ",file=/proc/self/fd/%d",
                      shape->disk_bytes_per_s, shape->disk_ops_per_s, VMM_DISK_FD));
    ARGUMENTS_ADD(args, "-device", "virtio-blk-pci,drive=disk,serial=" WRITABLE_SERIAL);
}

/* Flushes are honoured, and the rates are shared with the writable disk. */
static void add_volume(struct arguments *args, const struct shape *shape, size_t index) {
    const char *file =
        shape->mounts->rows[index].is_read_only
            ? arguments_format(args, VMM_VOLUME_PATH ",readonly=on", index)
            : arguments_format(args, "/proc/self/fd/%zu,discard=unmap", VMM_FIRST_VOLUME_FD + index);
    ARGUMENTS_ADD(args, "-drive",
                  arguments_format(args,
                                   "id=" VMM_VOLUME_DRIVE
                                   ",if=none,format=raw,file.locking=off,cache=writeback,"
                                   "werror=report,throttling.group=disk,throttling.bps-total=%" PRIu64
                                   ",throttling.iops-total=%" PRIu64 ",file=%s",
                                   index, shape->disk_bytes_per_s, shape->disk_ops_per_s, file));
    if (!shape->has_volume_devices) return;
    ARGUMENTS_ADD(args, "-device",
                  arguments_format(
                      args, VMM_VOLUME_DRIVER ",drive=" VMM_VOLUME_DRIVE ",serial=" VOLUME_SERIAL ",addr=%zx",
                      index, index, VMM_FIRST_VOLUME_SLOT + index));
}

static void add_card(struct arguments *args, uint64_t address) {
    const uint8_t *bytes = (const uint8_t *)&address;
    ARGUMENTS_ADD(args, "-netdev", arguments_format(args, "tap,id=card,fd=%d", VMM_CARD_FD), "-device",
                  arguments_format(args,
                                   "virtio-net-pci,netdev=card,romfile=,mac=52:%02x:%02x:%02x:%02x:%02x",
                                   bytes[0], bytes[1], bytes[2], bytes[3], bytes[4]));
}

static void add_devices(struct arguments *args, const char *list) {
    struct pci_address address;
    while (list && vfio_next(&list, &address))
        ARGUMENTS_ADD(args, "-device",
                      arguments_format(args, "vfio-pci,sysfsdev=" VMM_DEVICE_PATH, address.text));
}

static void add_common(const struct backend *backend, const struct shape *shape, struct arguments *args) {
    add_machine(args, shape, backend->uses_kvm);
    add_disks(args, shape);
    for (size_t i = 0; shape->mounts && i < shape->mounts->count; i++) add_volume(args, shape, i);
    if (shape->card_address) add_card(args, shape->card_address);
    add_devices(args, shape->devices);
    ARGUMENTS_ADD(args, "-chardev", arguments_format(args, "socket,id=monitor,fd=%d", VMM_MONITOR_FD), "-mon",
                  "chardev=monitor,mode=control");
    if (shape->start == START_FROM_STATE)
        add_incoming(args);
    else
        add_kernel(args, backend, shape);
}

/* The memory is shared with kiln-vsock, and aligned, so that KVM can map it in huge pages where the host
 * gives those to shared memory. */
static void add_with_own_vsock(const struct backend *backend, const struct shape *shape,
                               struct arguments *args) {
    add_common(backend, shape, args);
    ARGUMENTS_ADD(args, "-object",
                  arguments_format(args,
                                   "memory-backend-file,id=ram,share=on,align=2M,size=%" PRIu64
                                   ",mem-path=/proc/self/fd/%d",
                                   shape->memory_bytes, VMM_RAM_FD));
    ARGUMENTS_ADD(args, "-device", "virtio-balloon-pci,free-page-reporting=on");
    ARGUMENTS_ADD(args, "-chardev",
                  arguments_format(args, "socket,id=" VMM_LINK_SOCKET ",fd=%d", VMM_VSOCK_FD));
    if (shape->start != START_FROM_STATE)
        ARGUMENTS_ADD(args, "-device", VMM_LINK_DRIVER ",id=" VMM_LINK_ID ",chardev=" VMM_LINK_SOCKET);
}

/* The keeper adds the vsock device, once it has a CID. There is no balloon, as QEMU gives pages back by
 * punching holes into the file that they came from, which here is that of other VMs too. The saved state is
 * of the devices alone, without the head and the tail of a migration. */
static void add_with_kernels_vsock(const struct backend *backend, const struct shape *shape,
                                   struct arguments *args) {
    add_common(backend, shape, args);
    ARGUMENTS_ADD(args, "-global", "migration.send-configuration=off", "-machine", "suppress-vmdesc=on");
    ARGUMENTS_ADD(args, "-object",
                  arguments_format(args, "%s,id=ram,size=%" PRIu64,
                                   shape->start == START_FROM_STATE
                                       ? "memory-backend-file,share=off,mem-path=" VMM_MEMORY_PATH
                                       : "memory-backend-ram",
                                   shape->memory_bytes));
}

static int find(char path[static PATH_MAX], struct error *err) {
    return program_find(&(struct program){"qemu-system-x86_64", "qemu-system-x86"}, path, err);
}

static int check_vhost(struct error *err) {
    if (kvm_check(err) < 0) return -1;
    if (access(VHOST_VSOCK_NODE, R_OK | W_OK) == 0) return 0;
    error_format_errno(err, VHOST_VSOCK_NODE);
    return error_remedy(err, "run `sudo modprobe vhost_vsock && sudo chgrp kvm " VHOST_VSOCK_NODE
                             " && sudo chmod 660 " VHOST_VSOCK_NODE "`");
}

/* With -no-reboot, the triple fault of reboot=t ends QEMU. */
#define QEMU .find = find, .kernel_options = "reboot=t"
#define WITH_OWN_VSOCK \
    .driver = "qemu", .helper = "kiln-vsock", .add_arguments = add_with_own_vsock, .memory_copies = 1

const struct backend qemu_kvm_backend = {"qemu-kvm", QEMU, WITH_OWN_VSOCK, .check = kvm_check,
                                         .uses_kvm = true};
const struct backend qemu_tcg_backend = {"qemu-tcg", QEMU, WITH_OWN_VSOCK};
const struct backend qemu_vhost_backend = {
    "qemu-vhost",
    QEMU,
    .driver = "qemu-vhost",
    .check = check_vhost,
    .add_arguments = add_with_kernels_vsock,
    .uses_kvm = true,
    .is_opt_in = true,
    .memory_copies = 2,
};
