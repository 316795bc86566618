/* The guest kernel's command line. */
#include "host/vmm/backend.h"
#include "protocol/boot.h"
#include <inttypes.h>

/* With panic=-1 a panic is a reset, on which the VMM exits. The rest skips probes for what is not there. */
#define KERNEL_OPTIONS                                                                       \
    "console=ttyS0 quiet panic=-1 oops=panic no_timer_check tsc=reliable cryptomgr.notests " \
    "rcupdate.rcu_expedited=1 audit=0 apparmor=0"

/* An emulator translates code anew for each address that it runs at, and has no speculation to guard. */
#define EMULATED_OPTIONS "norandmaps mitigations=off init_on_alloc=0 idle=halt"

/* Left to time its own counter on a busy host, an emulated kernel can get a clock that runs several times too
 * fast, and pass that on to every copy of it. */
static const char *emulated_options(struct arguments *args, const struct shape *shape) {
    return arguments_format(args, " " EMULATED_OPTIONS " tsc_early_khz=%" PRIu64, shape->tsc_khz);
}

/* Half of Linux's own sizes for two tables, all of whose pages even an idle guest touches. And routing a
 * device's interrupt through ACPI's tables takes most of a hot-plug. The tuned kernel reads the MP table
 * instead. Debian's cannot, and would be left with one CPU. */
static const char *tuned_options(struct arguments *args, const struct shape *shape, bool has_hot_plug) {
    return arguments_format(args, "%sdhash_entries=%llu ihash_entries=%llu",
                            has_hot_plug ? "acpi=noirq " : "", shape->memory_bytes / (16 * KIB),
                            shape->memory_bytes / (32 * KIB));
}

/* Without kiln's initramfs the baked supervisor comes first, even in an image that keeps systemd, to put the
 * writable disk over the root. */
const char *backend_kernel_line(const struct backend *backend, const struct shape *shape,
                                struct arguments *args) {
    if (!backend->kernel_options) return "";
    return arguments_format(
        args, KERNEL_OPTIONS " %s%s " STARTED_BY_KILN "%s %s %s", backend->kernel_options,
        backend->uses_kvm ? "" : emulated_options(args, shape), shape->card_address ? " " ON_A_BRIDGE : "",
        shape->has_tuned_kernel ? tuned_options(args, shape, !(backend->lacks & CAN_PLUG_VOLUMES))
        : shape->start == START_FROM_KILNS_INITRAMFS ? ""
                                                     : "root=/dev/vda ro init=" BAKED_SUPERVISOR,
        shape->kernel_args);
}
