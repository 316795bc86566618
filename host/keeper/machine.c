#include "host/keeper/machine.h"

#include "host/disk/memories.h"
#include "host/keeper/cgroup.h"
#include "host/keeper/rootfs.h"
#include "host/keeper/storage.h"
#include "host/keeper/strays.h"
#include "host/keeper/volumes.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#define FIRECRACKERS_FIRST_STATUS 148
#define FOLDER_TRIES 50
#define FOLDER_RETRY_US 20000

/* By way of the descriptor, as a socket's path may be only 107 bytes long. */
int machine_listen(const struct machine *machine, const char *name, struct error *err) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", machine->folder.fd, name);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, 64) < 0)
        return error_errno(err, "make the sandbox's socket");
    return take_fd(&fd);
}

/* A resume may find the keeper of an earlier try, whose broker has died, still on its way out. */
static int create_folder(struct folder *folder, const struct plan *plan) {
    for (int tries = plan->consumes_snapshot ? FOLDER_TRIES : 1;; usleep(FOLDER_RETRY_US)) {
        if (folder_create(folder, plan->sandboxes, plan->id) == 0) return 0;
        if (errno != EEXIST || --tries == 0) return -1;
        folder_close(folder);
    }
}

static int make_folder(struct folder *folder, const struct plan *plan, struct error *err) {
    if (plan->sweep) strays_remove(plan);
    if (create_folder(folder, plan) == 0) return 0;
    if (errno == EEXIST) return error_set(err, EBUSY, "the sandbox %s is running already", plan->id);
    error_format_errno(err, "make the sandbox's folder in %s", plan->sandboxes);
    return error_remedy(err, "set KILN_HOME to a folder that you can write to");
}

static int find_driver(struct machine *machine, struct error *err) {
    static const struct driver *const drivers[] = {&qemu_driver, &vhost_driver, &firecracker_driver,
                                                   &gvisor_driver};
    /* A program that has an earlier libkiln linked in names none. */
    const char *name = machine->plan->driver[0] ? machine->plan->driver : qemu_driver.name;
    for (size_t i = 0; i < COUNT_OF(drivers); i++)
        if (strcmp(drivers[i]->name, name) == 0) machine->driver = drivers[i];
    return machine->driver ? 0 : error_set(err, ENOTSUP, "this kiln-keeper cannot run %.40s", name);
}

/* The writing end stays open here, so that the console never reads as ended. */
static int open_log(struct machine *machine, struct error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) return error_errno(err, "make the VM's console");
    machine->console.fd = ends[0];
    machine->log_fd = ends[1];
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return 0;
}

int machine_open(struct machine *machine, const struct plan *plan, struct error *err) {
    *machine = (struct machine){
        .plan = plan,
        .folder = NO_FOLDER,
        .console.fd = -1,
        .patience_ms = plan->patience_ms,
        .news_fd = -1,
        .log_fd = -1,
        .ram_fd = -1,
        .disk_fd = -1,
        .image_fd = -1,
        .cgroup_fd = -1,
        .door_fd = -1,
    };
    if (find_driver(machine, err) < 0 || open_log(machine, err) < 0 ||
        make_folder(&machine->folder, plan, err) < 0 || rootfs_as_disk(plan, machine->image, err) < 0 ||
        (machine->door_fd = machine_listen(machine, KEEPER_SOCKET, err)) < 0 ||
        (plan->cgroup[0] && (machine->cgroup_fd = cgroup_create(plan, err)) < 0) ||
        (machine->ram_fd = storage_ram(plan->memory_bytes, err)) < 0 ||
        (machine->disk_fd = storage_disk(machine->folder.fd, plan->disk_bytes, err)) < 0 ||
        volumes_take(machine, err) < 0)
        return -1;
    machine->is_users_image = plan->converter[0] && strcmp(machine->image, plan->image) == 0;
    machine->image_fd = open(machine->image, O_RDONLY | O_CLOEXEC);
    return machine->image_fd < 0 ? error_errno(err, "open %s", machine->image) : 0;
}

int machine_start_vmm(struct machine *machine, struct jail *jail, bool boots, struct error *err) {
    const struct plan *plan = machine->plan;
    bool has_initramfs = boots && plan->modules[0];
    AUTO_CLOSE int initramfs = has_initramfs ? storage_initramfs(plan, err) : -1;
    if (has_initramfs && initramfs < 0) return -1;

    jail->log_fd = machine->log_fd;
    jail->cgroup_fd = machine->cgroup_fd;
    jail_add_file(jail, machine->image, VMM_IMAGE_PATH);
    if (boots) jail_add_file(jail, plan->kernel, VMM_KERNEL_PATH);
    if (boots && plan->initrd[0]) jail_add_file(jail, plan->initrd, VMM_INITRD_PATH);
    if (machine->memory[0]) jail_add_file(jail, machine->memory, VMM_MEMORY_PATH);
    jail->fds[VMM_RAM_FD] = machine->ram_fd;
    jail->fds[VMM_DISK_FD] = machine->disk_fd;
    jail->fds[VMM_INITRAMFS_FD] = initramfs;
    jail->uses_kvm = plan->uses_kvm;
    jail->max_file_bytes =
        MAX(plan->disk_bytes, machine->driver->maps_memory_privately ? plan->memory_bytes : 0);
    volumes_add_to_jail(machine->volumes, jail);
    machine->vmm = jail_start(jail, err);
    return machine->vmm > 0 ? 0 : -1;
}

bool machine_has_its_image(const struct machine *machine) {
    struct stat named, opened;
    return stat(machine->image, &named) < 0 ||
           (fstat(machine->image_fd, &opened) == 0 && named.st_ino == opened.st_ino);
}

static void drain_console(struct machine *machine) {
    for (int reads = 0; reads < 8 && console_read(&machine->console); reads++) continue;
}

/* bubblewrap passes on a death by signal as a shell would. Firecracker has statuses of its own among those.
 */
static int explain(struct machine *machine, const char *who, int status, struct error *err) {
    int number = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
    bool is_own = machine->driver == &firecracker_driver && WEXITSTATUS(status) >= FIRECRACKERS_FIRST_STATUS;
    if (number > 0 && sigabbrev_np(number) && !is_own)
        return error_set(err, ECONNABORTED, "%s was killed by SIG%s", who, sigabbrev_np(number));

    drain_console(machine);
    if (!console_has_line(&machine->console, "bwrap: ") && !console_has_line(&machine->console, "jail: "))
        return error_set(err, ECONNABORTED, "%s failed with status %d", who, WEXITSTATUS(status));
    error_format(err, EPERM, "the jail of %s could not be set up", who);
    return error_remedy(err, JAIL_REMEDY);
}

int machine_check(struct machine *machine, struct error *err) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == machine->mender) {
            killpg(pid, SIGKILL);
            machine->mender = 0;
            machine->mender_status = status;
        }
        if (pid != machine->vmm && pid != machine->device) continue;
        killpg(pid, SIGKILL);
        if (pid == machine->vmm) {
            machine->vmm = 0;
            return status ? explain(machine, "the VMM", status, err) : 0;
        }
        /* The device exits cleanly when the VMM goes, and then it is the VMM's end that tells the story. */
        machine->device = 0;
        if (status) return explain(machine, "the vsock device", status, err);
    }
    return 1;
}

void machine_stop(struct machine *machine) {
    if (machine->vmm > 0) killpg(machine->vmm, SIGKILL);
    if (machine->device > 0) killpg(machine->device, SIGKILL);
    if (machine->mender > 0) killpg(machine->mender, SIGKILL);
    while (wait(NULL) > 0) continue;
    drain_console(machine);
    volumes_release(TAKE(machine->volumes));
    close_fd(&machine->ram_fd);
    close_fd(&machine->disk_fd);
    if (machine->folder.fd >= 0) cgroup_remove(machine->plan->cgroup, machine->plan->id);
    folder_remove(&machine->folder);
    if (machine->memory[0]) memories_sweep(machine->plan->memories);
}
