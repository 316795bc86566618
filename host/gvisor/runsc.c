#include "host/gvisor/runsc.h"

#include "host/gvisor/room.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/boot.h"
#include <inttypes.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* runsc before 2023 takes all of "dir=/files" for the folder's name, so there is such a folder too. */
#define FILES_MEDIUM "dir="

/* These are gVisor's own, and give nothing on the host. Root has them as in a VM. */
static json_t *describe_capabilities(void) {
    json_auto_t *all = json_pack(
        "[sssss sssss sssss sssss]", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER",
        "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP", "CAP_NET_BIND_SERVICE",
        "CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_IPC_LOCK", "CAP_SYS_CHROOT", "CAP_SYS_PTRACE", "CAP_SYS_ADMIN",
        "CAP_SYS_NICE", "CAP_SYS_RESOURCE", "CAP_MKNOD", "CAP_SETFCAP");
    return json_pack("{sO sO sO}", "bounding", all, "effective", all, "permitted", all);
}

static json_t *describe_supervisor(const struct plan *plan, bool is_stack) {
    return json_pack("{s[s] ss s{si si} so s[s o o s*]}", "args", GVISOR_SUPERVISOR, "cwd", "/", "user",
                     "uid", 0, "gid", 0, "capabilities", describe_capabilities(), "env", IN_GVISOR "=1",
                     json_sprintf(GVISOR_MEMORY_BYTES "=%" PRIu64, plan->memory_bytes),
                     json_sprintf(GVISOR_DISK_BYTES "=%" PRIu64, plan->disk_bytes),
                     is_stack ? GVISOR_HAS_STACK "=1" : NULL);
}

static int write_bundle(const struct plan *plan, bool is_stack, struct error *err) {
    json_auto_t *config =
        json_pack("{ss s{ss} so s[{ss ss ss s[ss]}]}", "ociVersion", "1.0.0", "root", "path", ROOM_ROOT,
                  "process", describe_supervisor(plan, is_stack), "mounts", "type", "bind", "source",
                  ROOM_GUEST, "destination", GVISOR_FOLDER, "options", "rbind", "ro");
    if (json_dump_file(config, "/config.json", 0) < 0 || symlink("/", "/" FILES_MEDIUM) < 0)
        return error_errno(err, "write gVisor's bundle");
    return 0;
}

/* gVisor has as many CPUs as it may run on. Sandboxes start at random ones, so that they spread. */
static void keep_to_cpus(uint64_t count) {
    cpu_set_t allowed, chosen;
    unsigned first = 0;
    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0 || getrandom(&first, sizeof first, 0) < 0) return;
    size_t total = (size_t)CPU_COUNT(&allowed), place = first % total;
    CPU_ZERO(&chosen);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && place++ % total < count) CPU_SET(cpu, &chosen);
    sched_setaffinity(0, sizeof chosen, &chosen);
}

static void set_limits(const struct plan *plan) {
    struct rlimit files;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_NPROC, &(struct rlimit){plan->max_host_tasks, plan->max_host_tasks});
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    keep_to_cpus(plan->cpus);
}

/* The supervisor needs a raw socket to set its iptables with. */
int runsc_start(struct runsc *runsc, const struct plan *plan, bool is_stack, struct error *err) {
    static const char overlay[] = "--overlay2=root:" FILES_MEDIUM ROOM_FILES;
    static const char *const argv[] = {ROOM_RUNSC,
                                       "--root=/state",
                                       "--network=none",
                                       "--net-raw",
                                       "--ignore-cgroups",
                                       "--file-access-mounts=exclusive",
                                       overlay,
                                       "run",
                                       "kiln",
                                       NULL};
    int ends[2];
    if (write_bundle(plan, is_stack, err) < 0) return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "make the supervisor's socket");
    AUTO_CLOSE int supervisors_end = ends[1];
    set_limits(plan);
    runsc->supervisor_fd = ends[0];
    runsc->pid = program_spawn(
        &(struct spawn){argv, (const int[]){supervisors_end, STDOUT_FILENO, STDERR_FILENO}, .fd_count = 3},
        err);
    return runsc->pid < 0 ? -1 : 0;
}
