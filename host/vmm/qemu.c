/* QEMU, on KVM or on its own emulator, TCG. */
#include "host/disk/mount_table.h"
#include "host/keeper/control.h"
#include "host/vmm/backend.h"
#include "protocol/boot.h"
#include <inttypes.h>

/* panic=-1 and -no-reboot turn a panic into the VMM's exit. The rest skips probes for what is not there. */
#define KERNEL_OPTIONS                                                                                \
    "console=ttyS0 quiet panic=-1 oops=panic reboot=t no_timer_check tsc=reliable cryptomgr.notests " \
    "rcupdate.rcu_expedited=1 audit=0 apparmor=0"

/* Routing a device's interrupt through ACPI's tables takes most of a hot-plug. The tuned kernel reads the MP
 * table instead. Debian's cannot, and would be left with one CPU. */
#define TUNED_KERNEL_OPTIONS "acpi=noirq"

/* An emulator translates code anew for each address that it runs at, and has no speculation to guard. */
#define EMULATED_KERNEL_OPTIONS KERNEL_OPTIONS " norandmaps mitigations=off init_on_alloc=0 idle=halt"

/* What the emulator runs far more slowly than the code that programs fall back on. */
#define EMULATED_CPU "max,-erms,-fsrm,-la57,-pku,-pks,-mpx"

static const struct program qemu = {"qemu-system-x86_64", "qemu-system-x86"};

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
    /* Aligned, so that KVM can map it in huge pages where the host gives those to shared memory. */
    ARGUMENTS_ADD(args, "-object",
                  arguments_format(args,
                                   "memory-backend-file,id=ram,share=on,align=2M,size=%" PRIu64
                                   ",mem-path=/proc/self/fd/%d",
                                   shape->memory_bytes, VMM_RAM_FD));
}

/* Left to time its own counter on a busy host, an emulated kernel can get a clock that runs several times too
 * fast, and pass that on to every copy of it. */
static const char *emulated_kernel_options(struct arguments *args, const struct shape *shape) {
    return arguments_format(args, EMULATED_KERNEL_OPTIONS " tsc_early_khz=%" PRIu64, shape->tsc_khz);
}

/* Half of Linux's own sizes for two tables, all of whose pages even an idle guest touches. */
static const char *tuned_kernel_options(struct arguments *args, const struct shape *shape) {
    return arguments_format(args, TUNED_KERNEL_OPTIONS " dhash_entries=%llu ihash_entries=%llu",
                            shape->memory_bytes / (16 * KIB), shape->memory_bytes / (32 * KIB));
}

/* Without kiln's initramfs the baked supervisor comes first, even in an image that keeps systemd, to put the
 * writable disk over the root. */
static void add_kernel(struct arguments *args, const struct shape *shape, bool uses_kvm) {
    bool is_kilns = shape->start == START_FROM_KILNS_INITRAMFS;
    ARGUMENTS_ADD(args, "-kernel", VMM_KERNEL_PATH, "-append",
                  arguments_format(args, "%s " STARTED_BY_KILN "%s %s %s",
                                   uses_kvm ? KERNEL_OPTIONS : emulated_kernel_options(args, shape),
                                   shape->card_address ? " " ON_A_BRIDGE : "",
                                   shape->has_tuned_kernel ? tuned_kernel_options(args, shape)
                                   : is_kilns              ? ""
                                                           : "root=/dev/vda ro init=" BAKED_SUPERVISOR,
                                   shape->kernel_args));
    if (is_kilns)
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

static void add_arguments(const struct backend *backend, const struct shape *shape, struct arguments *args) {
    add_machine(args, shape, backend->uses_kvm);
    add_disks(args, shape);
    for (size_t i = 0; shape->mounts && i < shape->mounts->count; i++) add_volume(args, shape, i);
    if (shape->card_address) add_card(args, shape->card_address);
    ARGUMENTS_ADD(args, "-device", "virtio-balloon-pci,free-page-reporting=on");
    ARGUMENTS_ADD(args, "-chardev", arguments_format(args, "socket,id=monitor,fd=%d", VMM_MONITOR_FD), "-mon",
                  "chardev=monitor,mode=control");
    ARGUMENTS_ADD(args, "-chardev",
                  arguments_format(args, "socket,id=" VMM_LINK_SOCKET ",fd=%d", VMM_VSOCK_FD));
    if (shape->start == START_FROM_STATE) {
        add_incoming(args);
        return;
    }
    add_kernel(args, shape, backend->uses_kvm);
    ARGUMENTS_ADD(args, "-device", VMM_LINK_DRIVER ",id=" VMM_LINK_ID ",chardev=" VMM_LINK_SOCKET);
}

const struct backend qemu_kvm_backend = {"qemu-kvm", &qemu, .uses_kvm = true, add_arguments};
const struct backend qemu_tcg_backend = {"qemu-tcg", &qemu, .uses_kvm = false, add_arguments};
