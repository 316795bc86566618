/* QEMU, on KVM or on its own emulator, TCG. */
#include "host/keeper/control.h"
#include "host/vmm/backend.h"
#include "protocol/boot.h"
#include <inttypes.h>

/* panic=-1 and -no-reboot turn a panic into the VMM's exit. The rest skips probes for what is not there. */
#define KERNEL_OPTIONS                                                                                \
    "console=ttyS0 quiet panic=-1 oops=panic reboot=t no_timer_check tsc=reliable cryptomgr.notests " \
    "rcupdate.rcu_expedited=1 page_reporting.page_reporting_order=5 audit=0 apparmor=0"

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
    ARGUMENTS_ADD(args, "-accel", uses_kvm ? "kvm" : "tcg,tb-size=64", "-cpu",
                  uses_kvm ? "host" : EMULATED_CPU);
    ARGUMENTS_ADD(args, "-smp", arguments_format(args, "%" PRIu64, shape->cpus));
    ARGUMENTS_ADD(args, "-m", arguments_format(args, "%" PRIu64 "B", shape->memory_bytes));
    ARGUMENTS_ADD(args, "-object",
                  arguments_format(
                      args, "memory-backend-file,id=ram,share=on,size=%" PRIu64 ",mem-path=/proc/self/fd/%d",
                      shape->memory_bytes, VMM_RAM_FD));
    ARGUMENTS_ADD(args, "-kernel", VMM_KERNEL_PATH, "-initrd",
                  arguments_format(args, "/proc/self/fd/%d", VMM_INITRAMFS_FD));
    ARGUMENTS_ADD(args, "-append", uses_kvm ? KERNEL_OPTIONS : EMULATED_KERNEL_OPTIONS);
}

/* The writable disk dies with its VM, so flushes are ignored. A full host disk is an error, not a pause. */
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

static void add_arguments(const struct backend *backend, const struct shape *shape, struct arguments *args) {
    add_machine(args, shape, backend->uses_kvm);
    add_disks(args, shape);
    ARGUMENTS_ADD(args, "-device", "virtio-balloon-pci,free-page-reporting=on");
    ARGUMENTS_ADD(args, "-chardev", arguments_format(args, "socket,id=vsock,fd=%d", VMM_VSOCK_FD));
    ARGUMENTS_ADD(args, "-device", "vhost-user-vsock-pci,id=link,chardev=vsock");
}

const struct backend qemu_kvm_backend = {"qemu-kvm", &qemu, .uses_kvm = true, add_arguments};
const struct backend qemu_tcg_backend = {"qemu-tcg", &qemu, .uses_kvm = false, add_arguments};
