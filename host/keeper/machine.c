#include "host/keeper/machine.h"

#include "host/keeper/cgroup.h"
#include "host/keeper/jail.h"
#include "host/keeper/rootfs.h"
#include "host/keeper/storage.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define DEVICE_PATH "/kiln/kiln-vsock"
enum { DEVICE_VMM_FD = 3, DEVICE_LISTENER_FD };

static pid_t start_device(const struct machine *machine, struct jail jail, int vsock_fd, struct error *err) {
    AUTO_CLOSE int listener = folder_listen(&machine->folder, err);
    if (listener < 0) return -1;
    jail.argv = (const char *const[]){DEVICE_PATH, NULL};
    jail.files[0] = (struct jail_file){machine->plan->device, DEVICE_PATH};
    jail.fds[DEVICE_VMM_FD] = vsock_fd;
    jail.fds[DEVICE_LISTENER_FD] = listener;
    return jail_start(&jail, err);
}

static pid_t start_vmm(const struct machine *machine, struct jail jail, int vsock_fd, struct error *err) {
    const struct plan *plan = machine->plan;
    char image[PATH_MAX];
    if (rootfs_as_disk(plan, image, err) < 0) return -1;
    AUTO_CLOSE int ram = storage_ram(plan->memory_bytes, err);
    AUTO_CLOSE int disk = ram < 0 ? -1 : storage_disk(machine->folder.fd, plan->disk_bytes, err);
    AUTO_CLOSE int initramfs = disk < 0 || !plan->modules[0] ? -1 : storage_initramfs(plan, err);
    if (disk < 0 || (plan->modules[0] && initramfs < 0)) return -1;

    jail.argv = plan->vmm;
    jail.files[0] = (struct jail_file){plan->kernel, VMM_KERNEL_PATH};
    jail.files[1] = (struct jail_file){image, VMM_IMAGE_PATH};
    if (plan->initrd[0]) jail.files[2] = (struct jail_file){plan->initrd, VMM_INITRD_PATH};
    jail.fds[VMM_VSOCK_FD] = vsock_fd;
    jail.fds[VMM_RAM_FD] = ram;
    jail.fds[VMM_DISK_FD] = disk;
    jail.fds[VMM_INITRAMFS_FD] = initramfs;
    jail.uses_kvm = plan->uses_kvm;
    jail.max_file_bytes = plan->disk_bytes;
    return jail_start(&jail, err);
}

int machine_start(struct machine *machine, const struct plan *plan, struct error *err) {
    *machine = (struct machine){.plan = plan, .folder = NO_FOLDER, .console.fd = -1};
    if (folder_create(&machine->folder, plan, err) < 0) return -1;
    AUTO_CLOSE int cgroup = plan->cgroup[0] ? cgroup_create(plan, err) : -1;
    if (plan->cgroup[0] && cgroup < 0) return -1;

    /* The log's writing end stays open here, so that the console never reads as ended. */
    int log[2], vsock[2];
    if (pipe2(log, O_CLOEXEC) < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, vsock) < 0)
        return error_errno(err, "connect the VM's processes");
    AUTO_CLOSE int device_end = vsock[0], vmm_end = vsock[1];
    machine->console.fd = log[0];
    fcntl(log[0], F_SETFL, O_NONBLOCK);

    struct jail jail = {.log_fd = log[1], .cgroup_fd = cgroup};
    machine->device = start_device(machine, jail, device_end, err);
    if (machine->device > 0) machine->vmm = start_vmm(machine, jail, vmm_end, err);
    return machine->vmm > 0 ? 0 : -1;
}

static void drain_console(struct machine *machine) {
    for (int reads = 0; reads < 8 && console_read(&machine->console); reads++) continue;
}

/* bubblewrap passes on a death by signal as a shell would. */
static int explain(struct machine *machine, const char *who, int status, struct error *err) {
    int number = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
    if (number > 0 && sigabbrev_np(number))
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
    while (wait(NULL) > 0) continue;
    drain_console(machine);
    cgroup_remove(machine->plan->cgroup, machine->plan->id);
    folder_remove(&machine->folder);
}
