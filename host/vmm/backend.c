#include "host/vmm/backend.h"

#include "protocol/base/text.h"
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
