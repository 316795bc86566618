/* Checks a new sandbox's options, and starts its VM. */
#include "host/broker/boundary.h"
#include "host/broker/sandbox.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <sys/random.h>
#include <sys/sysinfo.h>

#define DEFAULT_MEMORY_BYTES (512 * MIB)
#define DEFAULT_DISK_BYTES (4 * GIB)
#define DEFAULT_GRACE_MS 10000
#define DEFAULT_SILENCE_MS 60000

#define MAX_CPUS 64
#define MIN_MEMORY_MIB 128
#define MIN_DISK_MIB 16
#define MAX_DISK_MIB (1024 * 1024ULL)
#define MIN_DISK_BYTES_PER_S (64 * KIB) /* below these a guest cannot mount its disk in time */
#define MIN_DISK_OPS_PER_S 10

static void fill_defaults(struct kiln_sandbox_options *options, const struct image *image) {
    options->cpus = OR_DEFAULT(options->cpus, OR_DEFAULT(image->cpus, 1));
    options->memory_bytes =
        OR_DEFAULT(options->memory_bytes, OR_DEFAULT(image->memory_bytes, DEFAULT_MEMORY_BYTES));
    options->disk_bytes = OR_DEFAULT(options->disk_bytes, OR_DEFAULT(image->disk_bytes, DEFAULT_DISK_BYTES));
    options->grace_ms = OR_DEFAULT(options->grace_ms, DEFAULT_GRACE_MS);
    options->silence_ms = OR_DEFAULT(options->silence_ms, DEFAULT_SILENCE_MS);
}

static int check_rate(const char *what, uint64_t rate, uint64_t least, const char *unit, struct error *err) {
    return rate ? check_range(what, rate, least, 1024 * GIB, unit, err) : 0;
}

static int check_options(const struct kiln_sandbox_options *options, struct error *err) {
    struct sysinfo host;
    if (sysinfo(&host) < 0) return error_errno(err, "ask for this machine's memory");
    if (check_range("a vCPU count", options->cpus, 1, MAX_CPUS, "", err) < 0 ||
        check_range("a memory size", options->memory_bytes / MIB, MIN_MEMORY_MIB,
                    host.totalram * host.mem_unit / MIB, " MiB", err) < 0 ||
        check_range("a disk size", options->disk_bytes / MIB, MIN_DISK_MIB, MAX_DISK_MIB, " MiB", err) < 0 ||
        check_rate("a disk rate", options->disk_bytes_per_s, MIN_DISK_BYTES_PER_S, " bytes a second", err) <
            0 ||
        check_rate("a disk rate", options->disk_ops_per_s, MIN_DISK_OPS_PER_S, " operations a second", err) <
            0 ||
        check_range("a compression setting", options->compression, 0, KILN_COMPRESS_ALWAYS, "", err) < 0 ||
        check_duration("a lifetime", options->lifetime_ms, err) < 0 ||
        check_duration("a grace", options->grace_ms, err) < 0)
        return -1;
    return check_duration("a silence", options->silence_ms, err);
}

static int name_sandbox(kiln_sandbox *sandbox, struct error *err) {
    static const char alphabet[32] = "abcdefghijkmnpqrstuvwxyz23456789";
    uint8_t random[SANDBOX_ID_LEN];
    if (getrandom(random, sizeof random, 0) < 0) return error_errno(err, "draw random bytes");
    random[0] %= 16; /* a letter first */
    for (size_t i = 0; i < SANDBOX_ID_LEN; i++) sandbox->id[i] = alphabet[random[i] % sizeof alphabet];
    if (asprintf(&sandbox->folder, "%s/sandboxes/%s", sandbox->broker->paths.home, sandbox->id) >= 0)
        return 0;
    sandbox->folder = NULL;
    return error_no_memory(err);
}

static int start_vm(kiln_sandbox *sandbox, struct error *err) {
    kiln_broker *broker = sandbox->broker;
    const struct paths *paths = &broker->paths;
    const struct kiln_sandbox_options *options = &sandbox->options;
    char keeper[PATH_MAX], init[PATH_MAX], device[PATH_MAX], vmm[PATH_MAX], sandboxes[PATH_MAX];
    struct kernel kernel;
    if (paths_find_helper(paths, "kiln-keeper", keeper, err) < 0 ||
        paths_find_helper(paths, "kiln-init", init, err) < 0 ||
        paths_find_helper(paths, "kiln-vsock", device, err) < 0 ||
        kernel_find(&kernel, paths->images, err) < 0 || program_find(sandbox->backend->program, vmm, err) < 0)
        return -1;
    if (text_format(sandboxes, sizeof sandboxes, "%s/sandboxes", paths->home) < 0)
        return error_errno(err, "%s", paths->home);

    struct shape shape = {options->cpus, roundup(options->memory_bytes, MIB),
                          roundup(options->disk_bytes, MIB), options->disk_bytes_per_s,
                          options->disk_ops_per_s};
    struct arguments args = {0};
    ARGUMENTS_ADD(&args, vmm);
    sandbox->backend->add_arguments(sandbox->backend, &shape, &args);
    struct plan plan = {
        .sandboxes = sandboxes,
        .id = sandbox->id,
        .sweep = !broker->has_swept,
        .init = init,
        .device = device,
        .kernel = kernel.vmlinux,
        .modules = kernel.modules,
        .image = sandbox->image.root,
        .cgroup = paths->cgroup,
        .vmm = args.argv,
        .uses_kvm = sandbox->backend->uses_kvm,
        .cpus = shape.cpus,
        .memory_bytes = shape.memory_bytes,
        .disk_bytes = shape.disk_bytes,
        .lifetime_ms = options->lifetime_ms,
    };
    if (arguments_check(&args, err) < 0 || vm_start(&sandbox->vm, broker->loop, keeper, &plan, err) < 0)
        return -1;
    broker->has_swept = true;
    return 0;
}

static int set_up(kiln_sandbox *sandbox, const struct kiln_sandbox_options *given, struct error *err) {
    struct kiln_sandbox_options *options = &sandbox->options;
    if (sandbox->broker->is_closing) return error_set(err, ESHUTDOWN, "the broker is closing");
    if (options_copy(options, sizeof *options, given, err) < 0) return -1;
    sandbox->backend = backend_choose(OR_DEFAULT(TAKE(options->backend), "auto"), err);
    if (!sandbox->backend) return -1;
    if (image_open(&sandbox->image, sandbox->broker->paths.images,
                   OR_DEFAULT(TAKE(options->image), DEFAULT_IMAGE), err) < 0)
        return -1;
    fill_defaults(options, &sandbox->image);
    if (check_options(options, err) < 0 || name_sandbox(sandbox, err) < 0 ||
        sandbox_connect_events(sandbox, err) < 0)
        return -1;
    return start_vm(sandbox, err);
}

int kiln_sandbox_create(kiln_broker *broker, const struct kiln_sandbox_options *options,
                        kiln_sandbox **sandbox, kiln_error *err) {
    struct error fault = NO_MEMORY;
    kiln_sandbox *made = calloc(1, sizeof *made);
    if (!made) return error_export(&fault, err);
    made->broker = broker;
    list_init(&made->jobs);
    list_init(&made->due_jobs);
    list_init(&made->sending_jobs);
    if (set_up(made, options, &fault) < 0) {
        sandbox_free(made);
        return error_export(&fault, err);
    }
    list_append(&broker->sandboxes, &made->in_broker);
    if (sandbox) *sandbox = made;
    return 0;
}
