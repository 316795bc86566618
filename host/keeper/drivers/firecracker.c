/* Firecracker, in kiln's jail. It makes its own sockets, in a folder that exists only in there. */
#include "host/vmm/firecracker.h"
#include "host/disk/members.h"

#include "host/keeper/arguments.h"
#include "host/keeper/drivers/rest.h"
#include "host/keeper/storage.h"
#include "host/keeper/vigil.h"
#include "host/keeper/volumes.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define PROGRAM_PATH "/kiln/firecracker"
#define VERSION_PREFIX "Firecracker "
#define GUEST_CID 3 /* each VM has a vsock of its own */
#define REFILL_MS 1000
#define INFO_FD VMM_MONITOR_FD
#define EXIT_PATIENCE_MS 1000

static struct {
    pid_t pid;
    int info_fd, api_fd, state_fd;
    bool owes_reset; /* it has been stopped, and not saved since */
} vmm = {.api_fd = -1};

static int call(const struct machine *machine, const char *request, json_t *body, struct error *err) {
    if (!body) return error_set(err, EINVAL, "%s: its text is not UTF-8, or memory ran out", request);
    return rest_call(vmm.api_fd, request, body, NULL, monotonic_ms() + machine->patience_ms, err);
}

static json_t *path_of(int fd_in_jail) {
    return json_sprintf("/proc/self/fd/%d", fd_in_jail);
}

/* ---- Its sockets ---- */

static int read_pid(uint64_t until_ms, struct error *err) {
    AUTO(buffer_free) struct buffer text = {0};
    do {
        if (vigil_await(vmm.info_fd, POLLIN, until_ms, err) < 0) return -1;
        json_auto_t *info = buffer_read(&text, vmm.info_fd, KIB) > 0
                                ? json_loadb((const char *)buffer_bytes(&text).data, text.len, 0, NULL)
                                : NULL;
        vmm.pid = (pid_t)number_at(info, "child-pid");
    } while (!vmm.pid);
    close_fd(&vmm.info_fd);
    return 0;
}

/* Returns an O_PATH descriptor, or -1. The VMM could have put a link there, to any socket of the host's. */
static int find_socket(const char *name) {
    char path[96];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/root" VMM_SOCKETS_PATH "/%s", vmm.pid, name);
    AUTO_CLOSE int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? take_fd(&fd) : -1;
}

static int dial_api(void) {
    AUTO_CLOSE int file_fd = find_socket(VMM_API_SOCKET),
                   fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", file_fd);
    return connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : take_fd(&fd);
}

/* Brokers reach the socket through a descriptor that stays open here. */
static int publish_link(const struct machine *machine, struct error *err) {
    char target[48];
    int fd = find_socket(LINK_SOCKET);
    if (fd < 0) return error_set(err, EPROTO, "the VMM has made no socket for its vsock device");
    snprintf(target, sizeof target, "/proc/%d/fd/%d", getpid(), fd);
    return symlinkat(target, machine->folder.fd, LINK_SOCKET) < 0
               ? error_errno(err, "make the sandbox's socket")
               : 0;
}

static int read_version(struct machine *machine, uint64_t until_ms, struct error *err) {
    json_auto_t *answer = NULL;
    if (rest_call(vmm.api_fd, "GET /version", NULL, &answer, until_ms, err) < 0) return -1;
    const char *number = text_at(answer, "firecracker_version");
    snprintf(machine->version, sizeof machine->version, VERSION_PREFIX "%.*s",
             (int)MIN(strspn(number, "0123456789."), 20), number);
    if (strverscmp(machine->version, VERSION_PREFIX FIRECRACKER_OLDEST) >= 0) return 0;
    error_format(err, ENODEV, "%s is too old", machine->version);
    return error_remedy(err, FIRECRACKER_REMEDY);
}

/* One that does not know an argument exits before it listens, and one that its own filter stops, as it
 * starts the guest. One that was killed says nothing of this machine. */
static int explain_early_end(struct error *err) {
    if (vigil.ending != ENDING_FAULT || vigil.error.code != ECONNABORTED ||
        strstr(vigil.error.message, "SIGKILL"))
        return -1;
    error_format(err, ENODEV, "Firecracker did not start: %.200s", vigil.error.message);
    return error_remedy(err, FIRECRACKER_REMEDY);
}

static int open_api(struct machine *machine, struct error *err) {
    if (vmm.api_fd >= 0) return 0;
    uint64_t since_ms = monotonic_ms(), until_ms = since_ms + machine->patience_ms;
    if (read_pid(until_ms, err) < 0) return -1;
    while ((vmm.api_fd = dial_api()) < 0) {
        uint64_t now_ms = monotonic_ms();
        if (now_ms >= until_ms) return error_set(err, ETIMEDOUT, "the VMM did not open its API in time");
        if (vigil_poll(-1, 0, now_ms + 1 + (now_ms - since_ms) / 10, err) < 0) return explain_early_end(err);
    }
    return read_version(machine, until_ms, err);
}

/* ---- Booting ---- */

/* A bucket of size 0 is no limit. */
static json_t *rate_limiter(const struct plan *plan) {
    return json_pack("{s{sIsi} s{sIsi}}", "bandwidth", "size", (json_int_t)plan->disk_bytes_per_s,
                     "refill_time", REFILL_MS, "ops", "size", (json_int_t)plan->disk_ops_per_s, "refill_time",
                     REFILL_MS);
}

static int add_drive(const struct machine *machine, const char *id, json_t *path, bool is_read_only,
                     bool honours_flushes, struct error *err) {
    char request[48];
    snprintf(request, sizeof request, "PUT /drives/%s", id);
    json_t *limiter = strcmp(id, "image") == 0 ? NULL : rate_limiter(machine->plan);
    return call(machine, request,
                json_pack("{ss so sb sb ss so*}", "drive_id", id, "path_on_host", path, "is_root_device",
                          false, "is_read_only", is_read_only, "cache_type",
                          honours_flushes ? "Writeback" : "Unsafe", "rate_limiter", limiter),
                err);
}

/* In the order in which the guest looks for them. The writable disk dies with its VM, or is copied. */
static int add_drives(const struct machine *machine, struct error *err) {
    if (add_drive(machine, "image", json_string(VMM_IMAGE_PATH), true, false, err) < 0 ||
        add_drive(machine, "disk", path_of(VMM_DISK_FD), false, false, err) < 0)
        return -1;
    const struct mount_table *table = volumes_table(machine->volumes);
    for (size_t i = 0; i < table->count; i++) {
        char id[32];
        bool is_read_only = table->rows[i].is_read_only;
        snprintf(id, sizeof id, "volume_%zu", i);
        json_t *path =
            is_read_only ? json_sprintf(VMM_VOLUME_PATH, i) : path_of(VMM_FIRST_VOLUME_FD + (int)i);
        if (add_drive(machine, id, path, is_read_only, true, err) < 0) return -1;
    }
    return 0;
}

/* Such a refusal passes, and says nothing of this machine. */
static bool is_shortage(const char *refusal) {
    return strstr(refusal, "(os error 11)") || strstr(refusal, "(os error 12)") ||
           strstr(refusal, "(os error 23)") || strstr(refusal, "(os error 24)");
}

static int boot(struct machine *machine, struct error *err) {
    const struct plan *plan = machine->plan;
    if (open_api(machine, err) < 0 ||
        call(machine, "PUT /machine-config",
             json_pack("{sI sI}", "vcpu_count", (json_int_t)plan->cpus, "mem_size_mib",
                       (json_int_t)(plan->memory_bytes / MIB)),
             err) < 0 ||
        call(machine, "PUT /boot-source",
             json_pack("{ss so ss}", "kernel_image_path", VMM_KERNEL_PATH, "initrd_path",
                       path_of(VMM_INITRAMFS_FD), "boot_args", plan->kernel_line),
             err) < 0 ||
        add_drives(machine, err) < 0 ||
        call(machine, "PUT /vsock",
             json_pack("{si ss}", "guest_cid", GUEST_CID, "uds_path", VMM_SOCKETS_PATH "/" LINK_SOCKET),
             err) < 0 ||
        call(machine, "PUT /balloon",
             json_pack("{si sb sb}", "amount_mib", 0, "deflate_on_oom", false, "free_page_reporting", true),
             err) < 0)
        return -1;
    if (call(machine, "PUT /actions", json_pack("{ss}", "action_type", "InstanceStart"), err) == 0)
        return publish_link(machine, err);
    if (err->code == ECONNRESET) vigil_poll(-1, 0, monotonic_ms() + EXIT_PATIENCE_MS, err);
    if (err->code != ENOTSUP) return explain_early_end(err);
    if (is_shortage(err->message)) return -1;
    err->code = ENODEV;
    return error_remedy(err, "use --backend qemu on this machine");
}

static int start(struct machine *machine, bool boots, struct error *err) {
    int ends[2];
    if ((vmm.state_fd = storage_scratch(err)) < 0) return -1;
    if (pipe2(ends, O_CLOEXEC) < 0) return error_errno(err, "open a pipe");
    AUTO_CLOSE int jails_end = ends[1];
    vmm.info_fd = ends[0];

    const char *const *command = machine->plan->vmm;
    struct arguments args = {0};
    ARGUMENTS_ADD(&args, PROGRAM_PATH);
    arguments_add_all(&args, command + 1);
    struct jail jail = {
        .argv = args.argv,
        .files = {{command[0], PROGRAM_PATH}},
        .fds = {[INFO_FD] = jails_end, [VMM_STATE_FD] = vmm.state_fd},
        .more = (const char *const[]){"--tmpfs", VMM_SOCKETS_PATH, "--info-fd",
                                      arguments_format(&args, "%d", INFO_FD), NULL},
    };
    if (machine_start_vmm(machine, &jail, boots, err) < 0) return -1;
    return boots ? boot(machine, err) : 0;
}

/* ---- Saving and restoring. Firecracker resets the guest's connections, and keeps its listener. ---- */

static int set_stopped(struct machine *machine, bool is_stopped, struct error *err) {
    if (machine->is_stopped == is_stopped) return 0;
    machine->is_stopped = is_stopped;
    return call(machine, "PATCH /vm", json_pack("{ss}", "state", is_stopped ? "Paused" : "Resumed"), err);
}

static int stop(struct machine *machine, struct error *err) {
    vmm.owes_reset |= !machine->is_stopped;
    return set_stopped(machine, true, err);
}

static int create_snapshot(struct machine *machine, struct error *err) {
    vmm.owes_reset = false;
    return call(machine, "PUT /snapshot/create",
                json_pack("{ss so so}", "snapshot_type", "Full", "snapshot_path", path_of(VMM_STATE_FD),
                          "mem_file_path", path_of(VMM_RAM_FD)),
                err);
}

/* After a pause its vsock is mute until the guest has answered a reset, and only a snapshot sends one. */
static int go_on(struct machine *machine, struct error *err) {
    if (vmm.owes_reset) {
        if (create_snapshot(machine, err) < 0) return -1;
        storage_empty(machine->ram_fd);
        if (ftruncate(vmm.state_fd, 0) < 0) return error_errno(err, "drop the devices' state");
    }
    return set_stopped(machine, false, err);
}

static int save(struct machine *machine, int to, struct error *err) {
    return create_snapshot(machine, err) < 0 ? -1 : storage_move_state(vmm.state_fd, to, err);
}

/* The state has the disk's old rates in it. */
static int load(struct machine *machine, int from, struct error *err) {
    machine->is_stopped = true;
    if (storage_move_state(from, vmm.state_fd, err) < 0 ||
        call(machine, "PUT /snapshot/load",
             json_pack("{so s{ss ss}}", "snapshot_path", path_of(VMM_STATE_FD), "mem_backend", "backend_type",
                       "File", "backend_path", VMM_MEMORY_PATH),
             err) < 0 ||
        call(machine, "PATCH /drives/disk",
             json_pack("{ss so}", "drive_id", "disk", "rate_limiter", rate_limiter(machine->plan)), err) < 0)
        return -1;
    return publish_link(machine, err);
}

const struct driver firecracker_driver = {
    .name = "firecracker",
    .start = start,
    .open = open_api,
    .stop = stop,
    .save = save,
    .load = load,
    .go_on = go_on,
    .maps_memory_privately = true,
    .loads_only_own_series = true,
};
