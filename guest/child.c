#include "guest/child.h"

#include "guest/user.h"
#include "guest/workers/workers.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define REPORT_FD 3
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_Static_assert(sizeof(struct report) <= PIPE_BUF, "a report must arrive in one piece");

void child_report_ready(void) {
    write_all(REPORT_FD, &(struct report){.kind = REPORT_READY}, sizeof(struct report));
}

/* Leaves descriptors 0 to 3 and nothing else of the supervisor's, in a session of the child's own. */
static int leave_supervisor(const struct start *start, const struct child_fds *fds) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int fd = 0; fd < LANE_COUNT; fd++)
        if (dup2(fds->stdio[fd], fd) < 0) return -1;
    if (dup3(fds->report, REPORT_FD, O_CLOEXEC) < 0) return -1;
    closefrom(REPORT_FD + 1);
    /* As a service the supervisor is shielded from the OOM killer, and its children would inherit that. */
    if (getppid() != 1 && write_text_at(AT_FDCWD, "/proc/self/oom_score_adj", "0") < 0) return -1;
    if (setsid() < 0) return -1;
    return start->terminal ? ioctl(STDIN_FILENO, TIOCSCTTY, 0) : 0;
}

/* Opening /dev/stdout opens the pipe or terminal anew, which only its owner may do. */
static int give_stdio(const struct start *start, const struct user *user, struct error *err) {
    for (int fd = start->input || start->terminal ? 0 : 1; fd < LANE_COUNT; fd++)
        if (fchown(fd, user->uid, (gid_t)-1) < 0) return error_errno(err, "hand over descriptor %d", fd);
    return 0;
}

static int set_environment(const struct start *start, const struct user *user, struct error *err) {
    const char *const defaults[][2] = {
        {"PATH", DEFAULT_PATH},  {"HOME", user->home},   {"USER", user->name},
        {"LOGNAME", user->name}, {"SHELL", user->shell}, {"LANG", "C.UTF-8"},
    };
    int failed = clearenv();
    for (size_t i = 0; i < COUNT_OF(defaults); i++) failed |= setenv(defaults[i][0], defaults[i][1], true);
    if (start->terminal) failed |= setenv("TERM", "xterm-256color", true);
    for (const char *const *setting = start->env; *setting; setting++) failed |= putenv((char *)*setting);
    return failed ? error_errno(err, "set the environment") : 0;
}

/* A user whose home does not exist starts at the root. */
static int enter_workdir(const struct start *start, const struct user *user, struct error *err) {
    char path[PATH_MAX];
    if (user_resolve_path(user, start->workdir, path, err) < 0) return -1;
    return chdir(path) < 0 && start->workdir[0] ? error_errno(err, "working directory %s", path) : 0;
}

static int run_command(const struct start *start, const struct user *user, struct report *report) {
    struct error *err = &report->error;
    const char *program = start->argv[0];
    if (!program) return error_set(err, EINVAL, "no command was given");
    if (set_environment(start, user, err) < 0 || enter_workdir(start, user, err) < 0) return -1;
    execvp(program, (char *const *)start->argv);

    report->kind = REPORT_NOT_RUNNABLE;
    if (errno != ENOENT) return error_errno(err, "%s", program);
    if (!strchr(program, '/') || access(program, F_OK) < 0)
        return error_set(err, ENOENT, "%s: command not found", program);
    return error_set(err, ENOENT,
                     "%s: its interpreter was not found; check its #! line, which must not end in CRLF",
                     program);
}

static int run(const struct start *start, struct report *report) {
    struct error *err = &report->error;
    struct user user;
    if (user_find(start->user, &user, err) < 0 || give_stdio(start, &user, err) < 0 ||
        user_become(&user, err) < 0)
        return -1;
    if (strcmp(start->operation, "run") == 0) return run_command(start, &user, report);
    return worker_run(start, &user, err);
}

void child_main(const struct start *start, const struct child_fds *fds) {
    struct report report = {.kind = REPORT_FAILED};
    if (leave_supervisor(start, fds) < 0) {
        error_format_errno(&report.error, "set up the job's session");
        write_all(fcntl(fds->report, F_GETFD) < 0 ? REPORT_FD : fds->report, &report, sizeof report);
        _exit(1);
    }
    if (run(start, &report) == 0) _exit(0);
    write_all(REPORT_FD, &report, sizeof report);
    _exit(1);
}
