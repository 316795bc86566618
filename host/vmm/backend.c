#include "host/vmm/backend.h"

#include "protocol/base/text.h"
#include <cpuid.h>
#include <stdio.h>
#include <string.h>

/* The best first. */
static const struct backend *const backends[] = {&qemu_kvm_backend, &qemu_tcg_backend};

static bool is_meant(const struct backend *backend, const char *name) {
    if (strcmp(name, "auto") == 0) return true;
    return text_starts_with(backend->name, name) && strchr("-", backend->name[strlen(name)]);
}

const struct backend *backend_choose(const char *name, struct error *err) {
    error_format(err, EINVAL, "there is no back end \"%.100s\"", name);
    error_format_remedy(err, "use auto, qemu-kvm or qemu-tcg");
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (is_meant(backends[i], name) && (!backends[i]->uses_kvm || kvm_check(err) == 0))
            return backends[i];
    return NULL;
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
