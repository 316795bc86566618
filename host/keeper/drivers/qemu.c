/* QEMU with kiln-vsock as its vsock device, in a second jail. Both share the guest's memory with the keeper.
 */
#include "host/keeper/drivers/monitor.h"
#include "protocol/base/cleanup.h"
#include <sys/socket.h>

#define DEVICE_PATH "/kiln/kiln-vsock"
enum { DEVICE_VMM_FD = 3, DEVICE_LISTENER_FD };

static int start_device(struct machine *machine, int vsock_fd, struct error *err) {
    AUTO_CLOSE int listener = machine_listen(machine, LINK_SOCKET, err);
    if (listener < 0) return -1;
    struct jail jail = {.argv = (const char *const[]){DEVICE_PATH, NULL},
                        .log_fd = machine->log_fd,
                        .cgroup_fd = machine->cgroup_fd,
                        .files = {{machine->plan->device, DEVICE_PATH}},
                        .fds = {[DEVICE_VMM_FD] = vsock_fd, [DEVICE_LISTENER_FD] = listener}};
    machine->device = jail_start(&jail, err);
    return machine->device > 0 ? 0 : -1;
}

/* The VMM first, as it takes longest. */
static int start(struct machine *machine, bool boots, struct error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "connect the VM's processes");
    AUTO_CLOSE int device_end = ends[0], vmm_end = ends[1];
    struct jail jail = {.argv = boots ? machine->plan->vmm : machine->plan->restoring_vmm,
                        .fds[VMM_VSOCK_FD] = vmm_end};
    return monitor_start_qemu(machine, &jail, boots, err) < 0 ? -1 : start_device(machine, device_end, err);
}

const struct driver qemu_driver = {
    .name = "qemu",
    .start = start,
    .open = monitor_open,
    .let_go = monitor_unplug,
    .stop = monitor_stop,
    .save = monitor_save,
    .load = monitor_load,
    .go_on = monitor_go_on,
    .plug_volume = monitor_plug_volume,
    .tend = monitor_tend,
};
