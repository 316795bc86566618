#include "host/vmm/backend.h"

#include "protocol/base/text.h"
#include <cpuid.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The best first. */
static const struct backend *const backends[] = {&firecracker_backend, &qemu_kvm_backend, &qemu_tcg_backend,
                                                 &qemu_vhost_backend, &gvisor_backend};

static const struct backend *_Atomic passed_over;

static const struct {
    enum ability ability;
    const char *deed, *remedy;
} deeds[] = {
    {CAN_SAVE, "pause, fork or take snapshots", "use a microVM: --backend auto"},
    {CAN_HAVE_VOLUMES, "mount volumes", "use a microVM: --backend auto"},
    {CAN_PLUG_VOLUMES, "give volumes to a snapshot's memory", "boot from its disk alone, with --cold"},
    {CAN_JOIN_BRIDGE, "join a bridge", "use network rules, or --backend qemu"},
    {CAN_HAVE_DEVICES, "take a device of the host's", "use --backend qemu"},
    {CAN_BOOT_ROOTFS, "run a rootfs", "make an image of it, with `kiln image import`"},
    {CAN_BOOT_KERNEL, "boot a kernel of your own", "use --backend qemu"},
    {CAN_TAKE_KERNEL_ARGS, "take a kernel's arguments", "leave them out"},
    {CAN_LIMIT_DISK_RATE, "limit a disk's rate", "leave that out, or use --backend auto"},
    {CAN_HAVE_MANY_CPUS, "have more than 32 vCPUs", "ask for fewer, or use --backend qemu"},
};

int backend_check_abilities(const struct backend *backend, unsigned abilities, struct error *err) {
    for (size_t i = 0; i < COUNT_OF(deeds); i++) {
        if (!(backend->lacks & abilities & deeds[i].ability)) continue;
        error_format(err, ENOTSUP, "the back end %s cannot %s", backend->name, deeds[i].deed);
        return error_remedy(err, "%s", deeds[i].remedy);
    }
    return 0;
}

static const char *or_usual(const char *name) {
    const char *usual = secure_getenv("KILN_BACKEND");
    return OR_DEFAULT(name, usual && usual[0] ? usual : "auto");
}

static bool is_meant(const struct backend *backend, const char *name, unsigned abilities) {
    if (strcmp(name, backend->name) == 0) return true;
    if (backend->is_opt_in || backend->shuns & abilities) return false;
    return strcmp(name, "auto") == 0 ||
           (text_starts_with(backend->name, name) && backend->name[strlen(name)] == '-');
}

const struct backend *backend_choose(const char *name, unsigned abilities, struct error *err) {
    error_format(err, EINVAL, "there is no back end \"%.100s\"%s", or_usual(name),
                 name ? "" : ", which KILN_BACKEND names");
    error_format_remedy(err, "use auto, firecracker, qemu, qemu-kvm, qemu-tcg, qemu-vhost or gvisor");
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        const struct backend *backend = backends[i];
        if (backend == passed_over && strcmp(or_usual(name), backend->name) != 0) continue;
        if (is_meant(backend, or_usual(name), abilities) &&
            backend_check_abilities(backend, abilities, err) == 0 &&
            (!backend->check || backend->check(err) == 0))
            return backend;
    }
    return NULL;
}

bool backend_is_allowed(const char *full_name, const char *name) {
    const struct backend *backend = backend_named(full_name);
    return backend && is_meant(backend, or_usual(name), 0);
}

bool backend_pass_over(const struct backend *backend, const char *name) {
    if (backend != backends[0] || strcmp(or_usual(name), "auto") != 0) return false;
    passed_over = backend;
    return true;
}

const struct backend *backend_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (strcmp(backends[i]->name, name) == 0) return backends[i];
    return NULL;
}

/* The vendor, the model, and the words of feature bits that a kernel and its programs choose their code by.
 */
const char *backend_cpu(const struct backend *backend, char text[static CPU_TEXT_BYTES]) {
    if (!backend->uses_kvm) return "emulated";
    struct {
        unsigned a, b, c, d;
    } vendor = {0}, basic = {0}, more = {0}, extended = {0};
    __get_cpuid(0, &vendor.a, &vendor.b, &vendor.c, &vendor.d);
    __get_cpuid(1, &basic.a, &basic.b, &basic.c, &basic.d);
    __get_cpuid_count(7, 0, &more.a, &more.b, &more.c, &more.d);
    __get_cpuid(0x80000001, &extended.a, &extended.b, &extended.c, &extended.d);
    snprintf(text, CPU_TEXT_BYTES, "%.4s%.4s%.4s %x (%08x %08x %08x %08x %08x)", (char *)&vendor.b,
             (char *)&vendor.d, (char *)&vendor.c, basic.a, basic.c, basic.d, more.b, more.c, extended.c);
    return text;
}
