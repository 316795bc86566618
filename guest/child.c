#include "guest/child.h"

#include "guest/bring_up.h"
#include "guest/leases.h"
#include "guest/ringer.h"
#include "guest/workers/workers.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <alloca.h>
#include <fcntl.h>
#include <paths.h>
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
    if (setsid() < 0 || (start->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)) return -1;
    if (fds->ringer >= 0) ringer_start(fds->ringer);
    if (dup3(fds->report, REPORT_FD, O_CLOEXEC) < 0) return -1;
    closefrom(REPORT_FD + 1);
    /* As a service the supervisor is shielded from the OOM killer, and its children would inherit that. */
    return getppid() == 1 ? 0 : write_text_at(AT_FDCWD, "/proc/self/oom_score_adj", "0");
}

/* Opening /dev/stdout opens the pipe or terminal anew, which only its owner may do. See also open_pipes in
 * job.c. */
static int give_stdio(const struct start *start, const struct user *user, struct error *err) {
    for (int fd = start->input || start->terminal ? 0 : 1; fd < LANE_COUNT; fd++)
        if (fchown(fd, user->uid, (gid_t)-1) < 0 && errno != EPERM)
            return error_errno(err, "hand over descriptor %d", fd);
    return 0;
}

/* Room for the settings that follow from the user. */
struct own_settings {
    char home[PATH_MAX + 8], shell[PATH_MAX + 8], user[LOGIN_NAME_MAX + 8], logname[LOGIN_NAME_MAX + 8];
};

enum { MAX_DEFAULT_SETTINGS = 7 };

static const char *join(char *out, const char *first, const char *second) {
    stpcpy(stpcpy(out, first), second);
    return out;
}

/* As putenv does: a setting replaces an earlier one of its name, and a bare name removes that. */
static size_t put_setting(const char **env, size_t count, const char *setting) {
    size_t name_len = strcspn(setting, "="), at = 0;
    while (at < count && (strncmp(env[at], setting, name_len) != 0 || env[at][name_len] != '=')) at++;
    if (setting[name_len]) {
        env[at] = setting;
        return MAX(count, at + 1);
    }
    if (at < count) env[at] = env[--count];
    return count;
}

static void fill_environment(const char **env, const struct start *start, const struct user *user,
                             struct own_settings *own) {
    size_t count = 0;
    env[count++] = "PATH=" DEFAULT_PATH;
    env[count++] = join(own->home, "HOME=", user->home);
    env[count++] = join(own->user, "USER=", user->name);
    env[count++] = join(own->logname, "LOGNAME=", user->name);
    env[count++] = join(own->shell, "SHELL=", user->shell);
    env[count++] = "LANG=C.UTF-8";
    if (start->terminal) env[count++] = "TERM=xterm-256color";
    for (const char *const *setting = start->env; *setting; setting++)
        count = put_setting(env, count, *setting);
    env[count] = NULL;
}

static const char *search_path_of(const char *const *env) {
    for (; *env; env++)
        if (text_starts_with(*env, "PATH=")) return *env + strlen("PATH=");
    return _PATH_DEFPATH;
}

/* execvpe, but with the PATH of `env`. An empty folder in that is the current one. */
static void execute(const char *const *argv, const char *const *env) {
    if (!argv[0][0] || strchr(argv[0], '/')) {
        execvpe(argv[0], (char *const *)argv, (char *const *)env);
        return;
    }
    int fault = ENOENT;
    const char *folder = search_path_of(env);
    do {
        char path[PATH_MAX];
        int len = (int)strcspn(folder, ":");
        if (text_format(path, sizeof path, "%.*s/%s", len ?: 1, len ? folder : ".", argv[0]) == 0) {
            execvpe(path, (char *const *)argv, (char *const *)env);
            if (errno != ENOENT && errno != ENOTDIR) fault = errno;
        }
        folder += len;
    } while (*folder++ && (fault == ENOENT || fault == EACCES));
    errno = fault;
}

/* A user whose home does not exist starts at the root. */
static int enter_workdir(const struct start *start, const struct user *user, struct error *err) {
    char path[PATH_MAX];
    if (user_resolve_path(user, start->workdir, path, err) < 0) return -1;
    return chdir(path) < 0 && start->workdir[0] ? error_errno(err, "working directory %s", path) : 0;
}

int child_run_command(const struct start *start, const struct user *user, struct report *report) {
    struct error *err = &report->error;
    const char *program = start->argv[0];
    if (!program) return error_set(err, EINVAL, "no command was given");
    if (enter_workdir(start, user, err) < 0) return -1;

    struct own_settings own;
    const char **env = alloca((MAX_DEFAULT_SETTINGS + text_count(start->env) + 1) * sizeof *env);
    fill_environment(env, start, user, &own);
    execute(start->argv, env);

    report->kind = REPORT_NOT_RUNNABLE;
    if (errno != ENOENT) return error_errno(err, "%s", program);
    if (!strchr(program, '/') || access(program, F_OK) < 0)
        return error_set(err, ENOENT, "%s: command not found%s", program,
                         strchr(program, ' ') ? "; for a line of shell, put `bash -c` before it" : "");
    return error_set(err, ENOENT,
                     "%s: its interpreter was not found; check its #! line, which must not end in CRLF",
                     program);
}

static int run(const struct start *start, struct report *report) {
    struct error *err = &report->error;
    struct user user;
    if (user_find(start->user, &user, err) < 0) return -1;
    if (strcmp(start->operation, CAN_BRING_UP) == 0) return bring_up(start, &user, err);
    if (give_stdio(start, &user, err) < 0 || leases_hand_over(start, user.uid, err) < 0 ||
        user_become(&user, err) < 0)
        return -1;
    if (strcmp(start->operation, "run") == 0) return child_run_command(start, &user, report);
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
