/* Checks what sandboxes need of this machine, by trying each thing for real. */
#include "host/broker/boundary.h"
#include "host/broker/checks.h"
#include "host/broker/namespaces.h"
#include "host/broker/sandbox.h"
#include "host/vmm/vfio.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <sys/statvfs.h>

#define LOW_SPACE_BYTES GIB

static enum kiln_health check_helpers(const struct paths *paths, struct error *finding) {
    static const char *const names[] = {"kiln-init", "kiln-keeper", "kiln-vsock", "kiln-notary",
                                        "kiln-gvisor"};
    char path[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (paths_find_helper(paths, names[i], path, finding) < 0) return KILN_BROKEN;
    if (program_find(&mke2fs_program, path, finding) < 0) return KILN_BROKEN;
    return HEALTHY(finding, "%s", paths->helpers);
}

static int open_root(void) {
    return open("/", O_PATH | O_CLOEXEC);
}

static enum kiln_health check_jail(const struct paths *paths, struct error *finding) {
    char path[PATH_MAX], output[512];
    if (program_find(&bubblewrap_program, path, finding) < 0 ||
        paths_find_helper(paths, "kiln-keeper", path, finding) < 0)
        return KILN_BROKEN;
    if (program_capture((const char *const[]){path, "try", "/usr/bin/env", NULL}, output, sizeof output,
                        finding) == 0)
        return HEALTHY(finding, "bubblewrap and seccomp work%s",
                       paths->cgroup[0] ? ", with a cgroup for each VM" : "");
    AUTO_CLOSE int root_fd = open_root();
    namespaces_name_remedy(root_fd, paths->helpers, finding);
    return KILN_BROKEN;
}

static enum kiln_health check_home(const struct paths *paths, struct error *finding) {
    struct statvfs space;
    if (make_folders(paths->home, 0700) < 0 || access(paths->home, W_OK) < 0 ||
        statvfs(paths->home, &space) < 0) {
        error_format_errno(finding, "%s", paths->home);
        error_format_remedy(finding, "set KILN_HOME to a folder that you can write to");
        return KILN_BROKEN;
    }
    uint64_t free_bytes = space.f_bavail * space.f_frsize;
    error_format(finding, 0, "%s, with %.1f GiB free", paths->home, (double)free_bytes / GIB);
    if (free_bytes >= LOW_SPACE_BYTES) return KILN_HEALTHY;
    error_format_remedy(finding,
                        "free some space, or set KILN_HOME to a roomier place: sandboxes' disks live there");
    return KILN_DEGRADED;
}

static int check_can_build(struct error *finding) {
    if (geteuid() == 0) return 0;
    char strings[4096];
    struct passwd account, *user = NULL;
    if (getpwuid_r(geteuid(), &account, strings, sizeof strings, &user) != 0 || !user) {
        error_format(finding, EPERM, "user %u has no name, and so no subordinate ids", geteuid());
        return error_remedy(finding,
                            "run `kiln image prepare` as another user, and set KILN_IMAGES to its images");
    }
    AUTO_CLOSE int root_fd = open_root();
    return namespaces_check_ids(root_fd, user->pw_name, finding);
}

static enum kiln_health check_image(const struct paths *paths, struct error *finding) {
    struct kernel kernel;
    AUTO(image_close) struct image image;
    if (image_open(&image, paths->images, DEFAULT_IMAGE, finding) == 0 &&
        kernel_find(&kernel, paths->images, paths->kernel, finding) == 0)
        return HEALTHY(finding, "\"" DEFAULT_IMAGE "\" and the guest kernel %s are in %s", kernel.release,
                       paths->images);
    if (finding->code != ENOENT) return KILN_BROKEN;
    if (check_can_build(finding) < 0) {
        error_format_context(finding,
                             "\"" DEFAULT_IMAGE "\" or the guest kernel is missing, and cannot be built");
        return KILN_BROKEN;
    }
    error_format_remedy(finding, "run `kiln image prepare`, or let the first `kiln run` build it");
    return KILN_DEGRADED;
}

struct trial {
    uint64_t started_ms;
    enum kiln_health health;
    struct error *finding;
};

static void on_trial_ready(kiln_sandbox *sandbox, void *data) {
    struct trial *trial = data;
    trial->health = HEALTHY(trial->finding, "a sandbox was ready after %" PRIu64 " ms on %s",
                            monotonic_ms() - trial->started_ms, kiln_sandbox_backend(sandbox));
    kiln_sandbox_kill(sandbox);
}

static void adopt_error(struct error *finding, const kiln_error *error) {
    error_format(finding, error->code, "%s", error->message);
    error_format_remedy(finding, "%s",
                        error->remedy[0] ? error->remedy : "run `kiln run true` to see the guest's console");
}

static void on_trial_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    if (end->error) adopt_error(((struct trial *)data)->finding, end->error);
}

/* On a loop of its own, as the caller's must not run from here. */
static enum kiln_health check_boot(const struct paths *paths, struct error *finding) {
    struct trial trial = {monotonic_ms(), KILN_BROKEN, finding};
    struct kiln_broker_options where = {sizeof where,   paths->home,   paths->images,
                                        paths->helpers, paths->cgroup, .kernel = paths->kernel};
    struct kiln_sandbox_options options = {sizeof options, .on_ready = on_trial_ready, .on_end = on_trial_end,
                                           .data = &trial, .flags = KILN_SANDBOX_COLD};
    uv_loop_t loop;
    errno = -uv_loop_init(&loop);
    if (errno) {
        error_format_errno(finding, "make a loop");
        return KILN_BROKEN;
    }
    kiln_broker *broker = NULL;
    kiln_error error;
    if (kiln_broker_open(&loop, &where, &broker, &error) < 0 ||
        kiln_sandbox_create(broker, &options, NULL, &error) < 0)
        adopt_error(finding, &error);
    uv_run(&loop, UV_RUN_DEFAULT);
    kiln_broker_close(broker);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return trial.health;
}

static enum kiln_health tell(const char *subject, enum kiln_health health, const struct error *finding,
                             kiln_finding_cb on_finding, void *data) {
    kiln_error text;
    error_export(finding, &text);
    if (on_finding) on_finding(&(struct kiln_finding){subject, health, text.message, text.remedy}, data);
    return health;
}

enum kiln_health kiln_broker_diagnose(kiln_broker *broker, kiln_finding_cb on_finding, void *data) {
    static const struct {
        const char *subject;
        check *run;
    } checks[] = {
        {"helpers", check_helpers}, {"qemu", check_qemu},
        {"kvm", check_kvm},         {"firecracker", check_firecracker},
        {"gvisor", check_gvisor},   {"backend", check_backend},
        {"jail", check_jail},       {"home", check_home},
        {"image", check_image},     {"boot", check_boot},
    };
    enum kiln_health worst = KILN_HEALTHY, latest = KILN_HEALTHY;
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        if (checks[i].run == check_boot && (worst == KILN_BROKEN || latest != KILN_HEALTHY)) break;
        struct error finding = {0};
        latest = tell(checks[i].subject, checks[i].run(&broker->paths, &finding), &finding, on_finding, data);
        worst = MAX(worst, latest);
    }
    struct pci_address address;
    for (const char *list = broker->paths.devices; vfio_next(&list, &address);) {
        struct error finding = {0};
        latest =
            tell("device", check_device(&broker->paths, address.text, &finding), &finding, on_finding, data);
        worst = MAX(worst, latest);
    }
    return worst;
}
