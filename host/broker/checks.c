#include "host/broker/checks.h"

#include "host/broker/boundary.h"
#include "host/vmm/backend.h"
#include "host/vmm/firecracker.h"
#include "host/vmm/vfio.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <string.h>

#define VERSION_BYTES 256

/* The first line of what it says. */
static int ask_version(const struct backend *backend, char line[static VERSION_BYTES], struct error *err) {
    char program[PATH_MAX];
    if (backend->find(program, err) < 0) return -1;
    if (program_capture((const char *const[]){program, "--version", NULL}, line, VERSION_BYTES, err) < 0)
        return error_wrap(err, "%.200s --version", program);
    *strchrnul(line, '\n') = '\0';
    return 0;
}

static bool is_at_least(const char *line, const char *oldest) {
    return strverscmp(line + strcspn(line, "0123456789"), oldest) >= 0;
}

enum kiln_health check_qemu(const struct paths *paths, struct error *finding) {
    (void)paths;
    char version[VERSION_BYTES];
    if (ask_version(&qemu_tcg_backend, version, finding) < 0) return KILN_BROKEN;
    if (is_at_least(version, "7.2")) return HEALTHY(finding, "%s", version);
    error_format(finding, ENOTSUP, "%s is too old", version);
    error_format_remedy(finding, "install QEMU 7.2 or later");
    return KILN_BROKEN;
}

enum kiln_health check_kvm(const struct paths *paths, struct error *finding) {
    (void)paths;
    if (kvm_check(finding) == 0) return HEALTHY(finding, "VMs run on KVM");
    error_format_context(finding,
                         "VMs are emulated, about ten times slower and with the jail as the main boundary");
    return KILN_DEGRADED;
}

static int check_firecracker_version(char version[static VERSION_BYTES], struct error *err) {
    if (ask_version(&firecracker_backend, version, err) == 0) {
        if (strncmp(version, "Firecracker v", strlen("Firecracker v")) == 0 &&
            is_at_least(version, FIRECRACKER_OLDEST))
            return 0;
        error_format(err, ENOTSUP, "\"%s\" is not Firecracker " FIRECRACKER_OLDEST " or later", version);
    }
    return error_remedy(err, FIRECRACKER_REMEDY);
}

/* Only one that is there and does not work is a fault. */
enum kiln_health check_firecracker(const struct paths *paths, struct error *finding) {
    (void)paths;
    char version[VERSION_BYTES];
    const char *given = secure_getenv("KILN_FIRECRACKER");
    bool has_kvm = kvm_check(finding) == 0;
    if (!(given && given[0]) && firecracker_backend.find((char[PATH_MAX]){0}, finding) < 0)
        return HEALTHY(finding, "not installed%s",
                       has_kvm ? "; for quicker and smaller VMs, " FIRECRACKER_REMEDY
                               : ", and it would need KVM");
    if (check_firecracker_version(version, finding) < 0) return KILN_DEGRADED;
    return HEALTHY(finding, "%s%s", version, has_kvm ? "" : ", which needs KVM");
}

enum kiln_health check_gvisor(const struct paths *paths, struct error *finding) {
    (void)paths;
    char version[VERSION_BYTES];
    bool has_kvm = kvm_check(finding) == 0, is_there = ask_version(&gvisor_backend, version, finding) == 0;
    return HEALTHY(finding, "%s%s%s", is_there ? version : "not installed",
                   has_kvm ? ""
                           : "; with no KVM, `--backend gvisor` is recommended: it computes at the host's "
                             "speed, but cannot pause or fork",
                   has_kvm || is_there ? "" : ". For that, run: sudo apt-get install runsc");
}

/* As a sandbox would find out that a Firecracker is of no use. */
static const struct backend *choose_in_earnest(const char *name, struct error *err) {
    const struct backend *backend = backend_choose(name, 0, err);
    if (backend != &firecracker_backend || check_firecracker_version((char[VERSION_BYTES]){0}, err) == 0)
        return backend;
    return backend_pass_over(backend, name) ? backend_choose(name, 0, err) : NULL;
}

enum kiln_health check_backend(const struct paths *paths, struct error *finding) {
    (void)paths;
    const struct backend *backend = choose_in_earnest(NULL, finding);
    return backend ? HEALTHY(finding, "sandboxes run on %s, unless --backend names another", backend->name)
                   : KILN_BROKEN;
}

const char *kiln_backend_choose(const char *backend, kiln_error *err) {
    struct error fault;
    const struct backend *chosen = choose_in_earnest(backend, &fault);
    if (!chosen) error_export(&fault, err);
    return chosen ? chosen->name : NULL;
}

enum kiln_health check_device(const struct paths *paths, const char *address, struct error *finding) {
    AUTO_CLOSE int root_fd = open("/", O_PATH | O_CLOEXEC);
    int group = vfio_examine(root_fd, address, paths->devices, finding);
    if (group < 0 || vfio_check_pinning(512 * MIB, finding) < 0) return KILN_DEGRADED;
    return HEALTHY(finding,
                   "%s is bound to vfio-pci, and the host drives nothing else in its IOMMU group, %d",
                   address, group);
}
