/* Sandboxes whose VM kiln starts, and a keeper owns. */
#include "host/broker/boot_files.h"
#include "host/broker/boundary.h"
#include "host/broker/console.h"
#include "host/broker/sandbox.h"
#include "host/vmm/backend.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <sys/sysinfo.h>

#define DEFAULT_MEMORY_BYTES (512 * MIB)
#define DEFAULT_DISK_BYTES (4 * GIB)
#define GET_LIMIT_IN_DISKS 4 /* the image's files and sparse ones can be larger than the disk */

#define HUGE_PAGE_BYTES (2 * MIB)
#define MAX_CPUS 64
#define MIN_MEMORY_MIB 128
#define MIN_DISK_MIB 16
#define MAX_DISK_MIB (1024 * 1024ULL)
#define MIN_DISK_BYTES_PER_S (64 * KIB) /* below these a guest cannot mount its disk in time */
#define MIN_DISK_OPS_PER_S 10
#define MAX_KERNEL_ARGS_BYTES 1500 /* with kiln's own, within the 2,048 that Linux takes */

static void on_vm_running(struct vm *vm) {
    kiln_sandbox *sandbox = CONTAINER_OF(vm, kiln_sandbox, vm);
    if (!sandbox->is_ending) link_start(&sandbox->link);
}

static void on_vm_gone(struct vm *vm, const struct ended *ended) {
    kiln_sandbox *sandbox = CONTAINER_OF(vm, kiln_sandbox, vm);
    bool is_fault = ended->ending == ENDING_FAULT;
    sandbox->is_gone = true;
    sandbox->console = console_last_lines(ended->console);
    sandbox->broker->has_swept &= !is_fault; /* a killed keeper leaves its folder */
    link_drain(&sandbox->link);
    sandbox_wake(sandbox);
    if (ended->ending == ENDING_LIFETIME) {
        sandbox_expire(sandbox);
        return;
    }
    struct error err = {ECONNABORTED, "the guest powered off or reset itself", ""};
    if (is_fault) {
        error_format(&err, (int)ended->error, "%s", ended->message);
        error_format_remedy(&err, "%s", ended->remedy);
    }
    if (!is_fault || !sandbox->is_ready) console_explain(ended->console, &err);
    sandbox_lose(sandbox, &err);
}

static void kill_vm(kiln_sandbox *sandbox) {
    vm_kill(&sandbox->vm);
}

static int set_lifetime(kiln_sandbox *sandbox, uint64_t left_ms, struct error *err) {
    return vm_set_lifetime(&sandbox->vm, left_ms, err);
}

static struct shape choose_shape(const struct kiln_sandbox_options *options, const struct image *image,
                                 const struct boot_files *files) {
    return (struct shape){
        .cpus = OR_DEFAULT(options->cpus, OR_DEFAULT(image->cpus, 1)),
        .memory_bytes =
            OR_DEFAULT(options->memory_bytes, OR_DEFAULT(image->memory_bytes, DEFAULT_MEMORY_BYTES)) /
            HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
        .disk_bytes =
            OR_DEFAULT(options->disk_bytes, OR_DEFAULT(image->disk_bytes, DEFAULT_DISK_BYTES)) / MIB * MIB,
        .disk_bytes_per_s = options->disk_bytes_per_s,
        .disk_ops_per_s = options->disk_ops_per_s,
        .start = files->kernel.modules[0] ? START_FROM_KILNS_INITRAMFS
                 : files->initrd[0]       ? START_FROM_OWN_INITRD
                                          : START_FROM_DISK,
        .kernel_args = OR_DEFAULT(options->kernel_args, ""),
    };
}

static int check_rate(const char *what, uint64_t rate, uint64_t least, const char *unit, struct error *err) {
    return rate ? check_range(what, rate, least, 1024 * GIB, unit, err) : 0;
}

static int check_shape(const struct shape *shape, struct error *err) {
    struct sysinfo host;
    if (sysinfo(&host) < 0) return error_errno(err, "ask for this machine's memory");
    uint64_t host_mib = host.totalram * host.mem_unit / MIB;
    if (check_range("a vCPU count", shape->cpus, 1, MAX_CPUS, "", err) < 0 ||
        check_range("a memory size", shape->memory_bytes / MIB, MIN_MEMORY_MIB, host_mib, " MiB", err) < 0 ||
        check_range("a disk size", shape->disk_bytes / MIB, MIN_DISK_MIB, MAX_DISK_MIB, " MiB", err) < 0 ||
        check_rate("a disk rate", shape->disk_bytes_per_s, MIN_DISK_BYTES_PER_S, " bytes a second", err) <
            0 ||
        check_rate("a disk rate", shape->disk_ops_per_s, MIN_DISK_OPS_PER_S, " operations a second", err) < 0)
        return -1;
    return check_range("a kernel command line", strlen(shape->kernel_args), 0, MAX_KERNEL_ARGS_BYTES,
                       " bytes", err);
}

int sandbox_check_options(const struct kiln_sandbox_options *options, struct error *err) {
    struct shape shape = choose_shape(options, &(struct image){0}, &(struct boot_files){0});
    return backend_choose(OR_DEFAULT(options->backend, "auto"), err) ? check_shape(&shape, err) : -1;
}

static int start_vm(kiln_sandbox *sandbox, const struct backend *backend, const struct shape *shape,
                    const struct boot_files *files, struct error *err) {
    kiln_broker *broker = sandbox->broker;
    const struct paths *paths = &broker->paths;
    char keeper[PATH_MAX], init[PATH_MAX], device[PATH_MAX], vmm[PATH_MAX], sandboxes[PATH_MAX],
        socket[PATH_MAX];
    if (paths_find_helper(paths, "kiln-keeper", keeper, err) < 0 ||
        paths_find_helper(paths, "kiln-init", init, err) < 0 ||
        paths_find_helper(paths, "kiln-vsock", device, err) < 0 ||
        program_find(backend->program, vmm, err) < 0)
        return -1;
    if (text_format(sandboxes, sizeof sandboxes, "%s/sandboxes", paths->home) < 0 ||
        text_format(socket, sizeof socket, "%s/%s/" LINK_SOCKET, sandboxes, sandbox->id) < 0)
        return error_errno(err, "%s", paths->home);
    sandbox->link.socket_path = strdup(socket);
    if (!sandbox->link.socket_path) return error_no_memory(err);

    struct arguments args = {0};
    ARGUMENTS_ADD(&args, vmm);
    backend->add_arguments(backend, shape, &args);
    struct plan plan = {
        .sandboxes = sandboxes,
        .id = sandbox->id,
        .sweep = !broker->has_swept,
        .init = init,
        .device = device,
        .kernel = files->kernel.vmlinux,
        .modules = files->kernel.modules,
        .initrd = files->initrd,
        .image = sandbox->image.root,
        .converter = files->converter,
        .cgroup = paths->cgroup,
        .vmm = args.argv,
        .uses_kvm = backend->uses_kvm,
        .cpus = shape->cpus,
        .memory_bytes = shape->memory_bytes,
        .disk_bytes = shape->disk_bytes,
        .lifetime_ms = sandbox->options.lifetime_ms,
    };
    sandbox->vm = (struct vm){.on_running = on_vm_running, .on_gone = on_vm_gone};
    if (arguments_check(&args, err) < 0 || vm_start(&sandbox->vm, broker->loop, keeper, &plan, err) < 0)
        return -1;
    broker->has_swept = true;
    return 0;
}

static int create(kiln_sandbox *sandbox, const void *given, struct error *err) {
    static const struct owner keeper = {kill_vm, kiln_sandbox_kill, set_lifetime};
    struct kiln_sandbox_options *options = &sandbox->options;
    struct boot_files files;
    if (options_copy(options, sizeof *options, given, err) < 0) return -1;
    const struct backend *backend = backend_choose(OR_DEFAULT(options->backend, "auto"), err);
    if (!backend || boot_files_find(&files, &sandbox->image, &sandbox->broker->paths, options, err) < 0)
        return -1;
    struct shape shape = choose_shape(options, &sandbox->image, &files);
    if (check_shape(&shape, err) < 0 || sandbox_prepare_link(sandbox, err) < 0) return -1;

    sandbox->owner = &keeper;
    sandbox->backend_name = backend->name;
    sandbox->default_processes = shape.memory_bytes / MIB;
    sandbox->default_get_bytes = GET_LIMIT_IN_DISKS * shape.disk_bytes;
    return start_vm(sandbox, backend, &shape, &files, err);
}

int kiln_sandbox_create(kiln_broker *broker, const struct kiln_sandbox_options *options,
                        kiln_sandbox **sandbox, kiln_error *err) {
    return sandbox_new(broker, create, options, sandbox, err);
}
