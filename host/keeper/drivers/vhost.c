/* QEMU with the kernel's vhost-vsock. No other process needs the guest's memory, so it can be a private
 * mapping. A migration would then carry it in its stream, from where no VM could map it; so memory and
 * devices are saved apart. */
#include "host/keeper/arguments.h"
#include "host/keeper/drivers/monitor.h"
#include "host/keeper/storage.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <inttypes.h>
#include <linux/vhost.h>
#include <sys/ioctl.h>
#include <sys/random.h>

#define FIRST_CID (1U << 24) /* other programs count theirs from 3 */
#define CID_TRIES 16
#define PIECE_BYTES (64 * MIB)
/* The pc machine moves what is past the first 3 GiB to above 4 GiB, if it has this much. */
#define SPLIT_MEMORY_BYTES (3584 * MIB)
#define LOW_MEMORY_BYTES (3 * GIB)

static int state_fd = -1;

/* The CID is taken for as long as the descriptor is open. */
static int take_cid(struct machine *machine, struct error *err) {
    AUTO_CLOSE int fd = open(VHOST_VSOCK_NODE, O_RDWR | O_CLOEXEC);
    uint32_t random;
    for (int tries = 0; fd >= 0 && tries < CID_TRIES && getrandom(&random, sizeof random, 0) > 0; tries++) {
        machine->cid = FIRST_CID + random / 2;
        if (ioctl(fd, VHOST_VSOCK_SET_GUEST_CID, &(uint64_t){machine->cid}) == 0) return take_fd(&fd);
    }
    return error_errno(err, "take a CID from " VHOST_VSOCK_NODE);
}

static int start(struct machine *machine, bool boots, struct error *err) {
    AUTO_CLOSE int vsock_fd = take_cid(machine, err);
    if (vsock_fd < 0 || (state_fd = storage_scratch(err)) < 0) return -1;
    struct arguments args = {0};
    /* Opened inside, where the file is read-only whoever owns it. */
    if (!boots) ARGUMENTS_ADD(&args, "/usr/bin/sh", "-c", "exec \"$0\" \"$@\" <" VMM_MEMORY_PATH);
    arguments_add_all(&args, boots ? machine->plan->vmm : machine->plan->restoring_vmm);
    ARGUMENTS_ADD(
        &args, "-device",
        arguments_format(&args, "vhost-vsock-pci,vhostfd=%d,guest-cid=%" PRIu32, VMM_VSOCK_FD, machine->cid));
    struct jail jail = {.argv = args.argv,
                        .fds = {[VMM_VSOCK_FD] = vsock_fd, [VMM_STATE_FD] = state_fd},
                        .opens_stdin_to_write = !boots};
    return arguments_check(&args, err) < 0 ? -1 : monitor_start_qemu(machine, &jail, boots, err);
}

static int save_piece(struct machine *machine, uint64_t offset, uint64_t len, struct error *err) {
    bool is_high = machine->plan->memory_bytes >= SPLIT_MEMORY_BYTES && offset >= LOW_MEMORY_BYTES;
    char request[128];
    snprintf(request, sizeof request,
             "\"val\": %llu, \"size\": %" PRIu64 ", \"filename\": \"/proc/self/fd/%d\"",
             is_high ? offset - LOW_MEMORY_BYTES + 4 * GIB : offset, len, VMM_STATE_FD);
    if (monitor_call(machine, "pmemsave", request, err) < 0) return -1;
    return storage_copy_pages(state_fd, machine->ram_fd, offset, len, err);
}

/* Despite its name, the command needs no Xen. */
static int save(struct machine *machine, int to, struct error *err) {
    uint64_t memory_bytes = machine->plan->memory_bytes;
    for (uint64_t offset = 0; offset < memory_bytes; offset += PIECE_BYTES)
        if (save_piece(machine, offset, MIN(PIECE_BYTES, memory_bytes - offset), err) < 0) return -1;
    char request[64];
    snprintf(request, sizeof request, "\"filename\": \"/proc/self/fd/%d\", \"live\": false", VMM_STATE_FD);
    return monitor_call(machine, "xen-save-devices-state", request, err) < 0
               ? -1
               : storage_move_state(state_fd, to, err);
}

const struct driver vhost_driver = {
    .name = "qemu-vhost",
    .start = start,
    .open = monitor_open,
    .stop = monitor_stop,
    .save = save,
    .load = monitor_load,
    .go_on = monitor_go_on,
    .plug_volume = monitor_plug_volume,
    .tend = monitor_tend,
    .maps_memory_privately = true,
};
