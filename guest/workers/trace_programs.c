/* Reports the programs that are started. The kernel's connector says which process has started one, and /proc
 * says what it is. By then the process may be over, or be running another, so fanotify is asked as well: it
 * tells which files were opened to be run. */
#include "guest/workers/trace.h"

#include "guest/kernel.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <arpa/inet.h>
#include <elf.h>
#include <fcntl.h>
#include <linux/cn_proc.h>
#include <linux/connector.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#define MAX_ARGV_BYTES (4 * KIB)
#define MAX_ARGUMENTS 256
#define QUEUE_BYTES (4 * MIB)
#define STARTS_AT_A_TIME 64

#define BODY_OFFSET NLMSG_LENGTH(sizeof(struct cn_msg))
#define EXEC_EVENT 2 /* PROC_EVENT_EXEC, whose scope differs between versions of the header */

/* What /proc shows of a process; all is empty if that is over. */
struct sighting {
    char path[PATH_MAX], text[MAX_ARGV_BYTES + 1];
    const char *argv[MAX_ARGUMENTS + 1];
};

/* Forks and exits would only wake the worker. */
static int keep_only_starts(int fd) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, BODY_OFFSET + offsetof(struct proc_event, what)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(EXEC_EVENT), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {COUNT_OF(steps), steps};
    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
}

static int subscribe(int fd) {
    struct sockaddr_nl group = {.nl_family = AF_NETLINK, .nl_groups = CN_IDX_PROC};
    if (bind(fd, (struct sockaddr *)&group, sizeof group) < 0) return -1;
    enum proc_cn_mcast_op order = PROC_CN_MCAST_LISTEN;
    struct cn_msg address = {.id = {CN_IDX_PROC, CN_VAL_PROC}, .len = sizeof order};
    struct nlmsghdr head = {.nlmsg_len = BODY_OFFSET + sizeof order, .nlmsg_type = NLMSG_DONE};
    struct iovec parts[] = {{&head, sizeof head}, {&address, sizeof address}, {&order, sizeof order}};
    return sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)}, 0) < 0 ? -1 : 0;
}

int programs_open(struct programs *programs, struct error *err) {
    char services[1024];
    read_text_at(AT_FDCWD, "/proc/net/connector", services, sizeof services);
    if (!strstr(services, "cn_proc")) return kernel_lacks("CONFIG_PROC_EVENTS", err);
    programs->openings_fd = events_open(0, FAN_OPEN_EXEC, AT_FDCWD, "/", err);
    if (programs->openings_fd < 0) return -1;

    int fd = programs->starts_fd =
        socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_CONNECTOR);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){QUEUE_BYTES}, sizeof(int)) < 0 ||
        keep_only_starts(fd) < 0 || subscribe(fd) < 0)
        return error_errno(err, "listen for programs");
    return 0;
}

static void report(const struct programs *programs, pid_t pid, const char *path, const char *const *argv) {
    tracer_report(programs->tracer, (struct trace){DEED_PROCESS_STARTED, (uint64_t)pid, path, argv});
}

/* A script is opened before its interpreter, and a loader after its program. /proc shows neither. */
static bool is_program(int fd, const char *path) {
    char magic[SELFMAG];
    const char *name = basename(path);
    return !(text_starts_with(name, "ld-") && strstr(name, ".so")) &&
           pread(fd, magic, sizeof magic, 0) == sizeof magic && memcmp(magic, ELFMAG, sizeof magic) == 0;
}

static void on_opening(const file_event *event, void *data) {
    struct programs *programs = data;
    char path[PATH_MAX];
    path_of_fd(event->fd, path);
    if (!is_program(event->fd, path)) return;

    struct opening *opening = &programs->openings[programs->oldest];
    programs->oldest = (programs->oldest + 1) % MAX_OPENINGS;
    if (opening->path && !opening->is_reported) report(programs, opening->pid, opening->path, NULL);
    free(opening->path);
    *opening = (struct opening){.pid = event->pid, .path = strdup(path)};
}

/* The path is read last: if it is still the expected one, the arguments are that program's. */
static void look_at(pid_t pid, struct sighting *seen) {
    char name[32];
    snprintf(name, sizeof name, "/proc/%d/cmdline", pid);
    AUTO_CLOSE int fd = open(name, O_RDONLY | O_CLOEXEC);
    ssize_t len = fd < 0 ? 0 : read(fd, seen->text, MAX_ARGV_BYTES);
    seen->text[MAX(len, 0)] = '\0';
    size_t count = 0;
    for (ssize_t at = 0; at < len && count < MAX_ARGUMENTS; at += (ssize_t)strlen(seen->text + at) + 1)
        seen->argv[count++] = seen->text + at;
    seen->argv[count] = NULL;

    snprintf(name, sizeof name, "/proc/%d/exe", pid);
    path_of_link(name, seen->path);
}

/* Reports what the process has opened, up to the program that it runs now. Returns whether that accounts for
 * a start: it does not if the program is on another file system. */
static bool report_openings(struct programs *programs, pid_t pid, const struct sighting *seen) {
    bool is_accounted_for = false;
    for (size_t i = 0; i < MAX_OPENINGS; i++) {
        struct opening *opening = &programs->openings[(programs->oldest + i) % MAX_OPENINGS];
        if (opening->pid != pid || !opening->path) continue;
        bool is_running = strcmp(opening->path, seen->path) == 0;
        is_accounted_for |= is_running || !seen->path[0];
        if (opening->is_reported) continue;
        opening->is_reported = true;
        report(programs, pid, opening->path, is_running ? seen->argv : NULL);
        if (is_running) break;
    }
    return is_accounted_for;
}

static void on_start(struct programs *programs, pid_t pid) {
    struct sighting seen;
    look_at(pid, &seen);
    while (events_read(programs->tracer, programs->openings_fd, on_opening, programs)) continue;
    if (!report_openings(programs, pid, &seen)) report(programs, pid, seen.path, seen.argv);
}

void programs_read(struct programs *programs) {
    for (int i = 0; i < STARTS_AT_A_TIME; i++) {
        char message[256] = "";
        if (recv(programs->starts_fd, message, sizeof message, 0) < 0) {
            programs->tracer->has_missed |= errno == ENOBUFS;
            return;
        }
        struct proc_event event; /* in the message it is not aligned */
        memcpy(&event, message + BODY_OFFSET, sizeof event);
        on_start(programs, event.event_data.exec.process_tgid);
    }
}
