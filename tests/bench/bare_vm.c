#include "tests/bench/bare_vm.h"

#include "host/broker/blueprint.h"
#include "host/keeper/storage.h"
#include "host/vmm/tsc.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "tests/bench/bench.h"
#include "tests/bench/floor.h"
#include "tests/bench/port.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define PAGE_BYTES 4096
#define QMP(command, arguments) "{\"execute\": \"" command "\", \"arguments\": {" arguments "}}"
#define CAPABILITY(name) "{\"capability\": \"" name "\", \"state\": true}"

static struct error err;
static struct blueprint blueprint;
static char socket_path[PATH_MAX];
static struct files { int ram, disk; } saved;
static int saved_state;

struct vm {
    struct files files;
    pid_t device, qemu;
    FILE *monitor;
    bool has_user_network;
};

static int must(int result) {
    if (result < 0) die("the bare VM: %s", err.message);
    return result;
}

/* Outside a jail, the files are where they lie. */
static void unjail(struct arguments *args) {
    for (const char **word = args->argv; *word; word++) {
        const char *image = strstr(*word, VMM_IMAGE_PATH);
        if (image)
            *word = arguments_format(args, "%.*s%s", (int)(image - *word), *word, blueprint.image.root);
        if (strcmp(*word, VMM_KERNEL_PATH) == 0) *word = blueprint.files.kernel.vmlinux;
    }
}

static struct files make_files(void) {
    const struct shape *shape = &blueprint.make.shape;
    AUTO_CLOSE int home = open(kiln_broker_home(broker), O_RDONLY | O_CLOEXEC);
    return (struct files){must(storage_ram(shape->memory_bytes, &err)),
                          must(storage_disk(home, shape->disk_bytes, &err))};
}

/* Without an initramfs, it waits for a state. */
static void start(struct vm *vm, int initramfs) {
    struct shape shape = blueprint.make.shape;
    if (initramfs < 0) shape.start = START_FROM_STATE;
    if (!blueprint.make.backend->uses_kvm) shape.tsc_khz = tsc_khz();
    struct arguments args = {0};
    ARGUMENTS_ADD(&args, blueprint.vmm);
    blueprint.make.backend->add_arguments(blueprint.make.backend, &shape, &args);
    if (vm->has_user_network)
        ARGUMENTS_ADD(&args, "-netdev", "user,id=card", "-device", "virtio-net-pci,netdev=card,romfile=");
    unjail(&args);
    must(arguments_check(&args, &err));

    int vsock[2], monitor[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, vsock) < 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, monitor) < 0)
        die("make a socket: %m");
    AUTO_CLOSE int device_end = vsock[0], qemu_end = vsock[1], monitor_end = monitor[1];
    AUTO_CLOSE int listener = port_listen(socket_path);
    int qemu_fds[] = {-1,
                      -1,
                      STDERR_FILENO,
                      [VMM_VSOCK_FD] = qemu_end,
                      [VMM_RAM_FD] = vm->files.ram,
                      [VMM_DISK_FD] = vm->files.disk,
                      [VMM_INITRAMFS_FD] = initramfs,
                      [VMM_MONITOR_FD] = monitor_end};
    int device_fds[] = {-1, -1, STDERR_FILENO, device_end, listener};
    vm->qemu =
        must(program_spawn(&(struct spawn){args.argv, qemu_fds, .fd_count = COUNT_OF(qemu_fds)}, &err));
    vm->device = must(program_spawn(
        &(struct spawn){ARGV(blueprint.device), device_fds, .fd_count = COUNT_OF(device_fds)}, &err));
    vm->monitor = fdopen(monitor[0], "r");
}

static void stop(struct vm *vm) {
    kill(vm->device, SIGKILL);
    kill(vm->qemu, SIGKILL);
    waitpid(vm->device, NULL, 0);
    waitpid(vm->qemu, NULL, 0);
    fclose(vm->monitor);
    close(vm->files.ram);
    close(vm->files.disk);
}

/* Sends a command, and waits for its answer and for a line with `event` in it, which may come first. */
static void order(struct vm *vm, const char *command, const char *event) {
    port_write(fileno(vm->monitor), command, strlen(command));
    char line[4096] = "";
    for (bool is_answered = false; !is_answered || event;) {
        if (!fgets(line, sizeof line, vm->monitor) || strstr(line, "\"error\"") || strstr(line, "\"failed\""))
            die("the bare VM: %s: %s", command, line);
        is_answered |= strstr(line, "\"return\"") != NULL;
        if (event && strstr(line, event)) event = NULL;
    }
}

static void open_monitor(struct vm *vm) {
    order(vm, QMP("qmp_capabilities", ""), NULL);
    order(vm,
          QMP("migrate-set-capabilities",
              "\"capabilities\": [" CAPABILITY("x-ignore-shared") ", " CAPABILITY("events") "]"),
          NULL);
}

static void migrate(struct vm *vm, const char *command) {
    lseek(saved_state, 0, SEEK_SET);
    port_write_with_fd(fileno(vm->monitor), " ", saved_state);
    order(vm, QMP("getfd", "\"fdname\": \"state\""), NULL);
    order(vm, command, "\"completed\"");
}

/* Each stretch of data goes in one call; or a page at a time, to leave out the pages of zeros. */
static void copy_sparse(int from, int to, bool drops_zeros) {
    static const char zeros[PAGE_BYTES];
    off_t size = lseek(from, 0, SEEK_END);
    char *bytes = mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, from, 0);
    if (bytes == MAP_FAILED) die("map the bare VM's file: %m");
    for (off_t at = 0, len; (at = lseek(from, at, SEEK_DATA)) >= 0; at += len) {
        len = drops_zeros ? PAGE_BYTES : lseek(from, at, SEEK_HOLE) - at;
        if (drops_zeros && memcmp(bytes + at, zeros, PAGE_BYTES) == 0) continue;
        if (pwrite(to, bytes + at, (size_t)len, at) != len) die("copy the bare VM's file: %m");
    }
    munmap(bytes, (size_t)size);
}

/* kiln's supervisor mounts the root and starts the server, and then has no more to do. */
static void warm_up(void) {
    struct box box;
    box_attach(&box, socket_path);
    floor_install(&box);
    for (const char **line = blueprint.image.warm; *line; line++) box_run(&box, ARGV("sh", "-c", *line));
    AUTO_CLOSE int floor = port_open(socket_path, FLOOR_PORT);
    floor_spawn(floor);
    floor_spawn(floor);
    /* As for a template, free memory is cleared so that it need not be copied. */
    box_run(&box, ARGV("dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1", "status=none"));
    box_close(&box);
}

static void boot(struct vm *vm) {
    struct paths paths = {0};
    must(paths_resolve(&paths, &(struct kiln_broker_options){0}, &err));
    must(blueprint_make(&blueprint, &paths, &(struct kiln_sandbox_options){0}, NULL, &err));
    snprintf(socket_path, sizeof socket_path, "%s/bare.sock", kiln_broker_home(broker));
    vm->files = make_files();
    struct plan plan = {.init = blueprint.init, .modules = blueprint.files.kernel.modules};
    AUTO_CLOSE int initramfs = must(storage_initramfs(&plan, &err));
    must(storage_format(vm->files.disk, &err));
    start(vm, initramfs);
}

static struct vm networked = {.has_user_network = true};

const char *bare_vm_boot_with_user_network(void) {
    boot(&networked);
    return socket_path;
}

void bare_vm_stop(void) {
    stop(&networked);
}

void bare_vm_save(void) {
    struct vm vm = {0};
    boot(&vm);
    saved = make_files();
    saved_state = must(storage_scratch(&err));
    warm_up();

    open_monitor(&vm);
    order(&vm, QMP("device_del", "\"id\": \"" VMM_LINK_ID "\""), "\"device\": \"" VMM_LINK_ID "\"");
    order(&vm, QMP("stop", ""), NULL);
    migrate(&vm, QMP("migrate", "\"uri\": \"fd:state\""));
    copy_sparse(vm.files.ram, saved.ram, true);
    copy_sparse(vm.files.disk, saved.disk, true);
    stop(&vm);
}

/* The files are copied while QEMU starts. */
double bare_vm_time_restore(void) {
    double start_ms = now_ms();
    struct vm vm = {.files = make_files()};
    start(&vm, -1);
    copy_sparse(saved.ram, vm.files.ram, false);
    copy_sparse(saved.disk, vm.files.disk, false);
    open_monitor(&vm);
    migrate(&vm, QMP("migrate-incoming", "\"uri\": \"fd:state\""));
    order(&vm, QMP("cont", ""), NULL);
    order(&vm, QMP("device_add", "\"driver\": \"" VMM_LINK_DRIVER "\", \"chardev\": \"" VMM_LINK_SOCKET "\""),
          NULL);
    AUTO_CLOSE int floor = port_open(socket_path, FLOOR_PORT);
    floor_spawn(floor);
    double taken_ms = now_ms() - start_ms;
    stop(&vm);
    return taken_ms;
}
