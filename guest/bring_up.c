#include "guest/bring_up.h"

#include "guest/child.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define POLL_US 20000
#define FIRST_RETRY_MS 100ULL
#define LAST_RETRY_MS 1000
#define FIRST_TRY_MS 30000ULL /* doubled whenever one is killed, as the machine may be slow */
#define TAIL_BYTES 240

static pid_t launch(const struct start *start, const char *const *argv, const struct user *user,
                    int output_fd) {
    pid_t pid = fork();
    if (pid != 0) return pid;
    struct start command = *start;
    struct report report;
    command.argv = argv;
    dup2(output_fd, STDOUT_FILENO);
    dup2(output_fd, STDERR_FILENO);
    setsid();
    child_run_command(&command, user, &report);
    dprintf(STDERR_FILENO, "%s\n", report.error.message);
    _exit(127);
}

static bool has_ended(pid_t pid, int *status) {
    return pid > 0 && waitpid(pid, status, WNOHANG) == pid;
}

/* As one line. */
static const char *last_words(int fd, char text[static TAIL_BYTES + 1]) {
    off_t len = lseek(fd, 0, SEEK_END);
    ssize_t got = MAX(pread(fd, text, TAIL_BYTES, MAX(len - TAIL_BYTES, 0)), 0);
    while (got > 0 && text[got - 1] == '\n') got--;
    text[got] = '\0';
    for (char *at = text; (at = strchr(at, '\n'));) *at = '|';
    return got ? text : "nothing";
}

static int await_check(const struct start *start, const struct user *user, pid_t service, int log_fd,
                       struct error *err) {
    char said[2][TAIL_BYTES + 1];
    AUTO_CLOSE int check_fd = memfd_create("kiln-check", MFD_CLOEXEC);
    uint64_t next_ms = monotonic_ms(), until_ms = next_ms + start->patience_ms, retry_ms = FIRST_RETRY_MS;
    uint64_t try_ms = FIRST_TRY_MS;
    for (pid_t check = 0; monotonic_ms() < until_ms; usleep(POLL_US)) {
        int status;
        /* One that ends well may have left a daemon. */
        if (has_ended(service, &status) && status != 0)
            return error_set(err, ECHILD, "its start command ended with status %d, and said: %s",
                             WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                             last_words(log_fd, said[0]));
        if (has_ended(check, &status)) {
            if (status == 0) return 0;
            check = 0;
            next_ms = monotonic_ms() + retry_ms;
            retry_ms = MIN(2 * retry_ms, LAST_RETRY_MS);
        }
        if (check && monotonic_ms() >= next_ms + try_ms && killpg(check, SIGKILL) == 0) try_ms *= 2;
        if (check || monotonic_ms() < next_ms) continue;
        if (lseek(check_fd, 0, SEEK_SET) < 0 || ftruncate(check_fd, 0) < 0 ||
            (check = launch(start, start->check, user, check_fd)) < 0)
            return error_errno(err, "run its readiness check");
    }
    return error_set(err, ETIMEDOUT,
                     "its readiness check did not pass within %g s, and said: %s; its start command said: %s",
                     (double)start->patience_ms / 1000, last_words(check_fd, said[0]),
                     last_words(log_fd, said[1]));
}

int bring_up(const struct start *start, const struct user *user, struct error *err) {
    make_parent_folders(START_LOG, 0755);
    AUTO_CLOSE int log_fd = open(START_LOG, O_RDWR | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0644);
    if (log_fd < 0 || fchown(log_fd, user->uid, user->gid) < 0) return error_errno(err, "open " START_LOG);
    if (user_become(user, err) < 0) return -1;
    child_report_ready();
    pid_t service = start->argv[0] ? launch(start, start->argv, user, log_fd) : 0;
    if (service < 0) return error_errno(err, "run its start command");
    return start->check[0] ? await_check(start, user, service, log_fd, err) : 0;
}
