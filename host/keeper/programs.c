#include "host/keeper/programs.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

const struct program bubblewrap_program = {"bwrap", "bubblewrap"};
const struct program mke2fs_program = {"mke2fs", "e2fsprogs"};

int program_find(const struct program *program, char path[static PATH_MAX], struct error *err) {
    static const char *const folders[] = {"/usr/local/bin", "/usr/bin", "/usr/sbin", "/bin", "/sbin"};
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (text_format(path, PATH_MAX, "%s/%s", folders[i], program->name) == 0 && access(path, X_OK) == 0)
            return 0;
    error_format(err, ENOENT, "%s is not installed", program->name);
    return error_remedy(err, "run: sudo apt-get install %s", program->package);
}

/* By way of numbers above them all, so that no descriptor is overwritten before its own turn. */
static int arrange_fds(posix_spawn_file_actions_t *actions, const struct spawn *spawn) {
    int spare = spawn->fd_count, fault = 0;
    for (int i = 0; i < spawn->fd_count; i++) spare = MAX(spare, spawn->fds[i] + 1);
    for (int i = 0; i < spawn->fd_count && !fault; i++)
        if (spawn->fds[i] >= 0) fault = posix_spawn_file_actions_adddup2(actions, spawn->fds[i], spare + i);
    for (int i = 0; i < spawn->fd_count && !fault; i++)
        fault = spawn->fds[i] >= 0 ? posix_spawn_file_actions_adddup2(actions, spare + i, i)
                                   : posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0);
    return fault ?: posix_spawn_file_actions_addclosefrom_np(actions, spawn->fd_count);
}

pid_t program_spawn(const struct spawn *spawn, struct error *err) {
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    AUTO(posix_spawnattr_destroy) posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              (spawn->own_session ? POSIX_SPAWN_SETSID : 0));
    AUTO(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);

    pid_t pid = -1;
    char *const no_environment[] = {NULL};
    errno = arrange_fds(&actions, spawn)
                ?: posix_spawn(&pid, spawn->argv[0], &actions, &attributes, (char *const *)spawn->argv,
                               spawn->keeps_environment ? environ : no_environment);
    return errno ? error_errno(err, "start %s", spawn->argv[0]) : pid;
}

int program_wait(pid_t pid, const char *name, struct error *err) {
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) {
        error_format_errno(err, "wait for %s", name);
        return error_remedy(err, "do not ignore SIGCHLD, or reap kiln's children, during this call");
    }
    if (WIFSIGNALED(status))
        return error_set(err, EINTR, "%s was ended by signal %d", name, WTERMSIG(status));
    return status ? error_set(err, EIO, "%s failed with status %d", name, WEXITSTATUS(status)) : 0;
}

int program_collect(pid_t pid, const char *name, int log_fd, char *output, size_t output_size,
                    struct error *err) {
    int status = program_wait(pid, name, err);
    off_t start = lseek(log_fd, 0, SEEK_END) - (off_t)output_size + 1;
    ssize_t len = pread(log_fd, output, output_size - 1, MAX(start, 0));
    while (len > 0 && output[len - 1] == '\n') len--;
    output[MAX(len, 0)] = '\0';
    return status < 0 && output[0] ? error_set(err, EIO, "%s", output) : status;
}

int program_capture(const char *const *argv, char *output, size_t output_size, struct error *err) {
    output[0] = '\0';
    AUTO_CLOSE int fd = memfd_create("kiln-output", MFD_CLOEXEC);
    if (fd < 0) return error_errno(err, "start %s", argv[0]);
    pid_t pid = program_spawn(&(struct spawn){.argv = argv, .fds = (int[]){-1, fd, fd}, .fd_count = 3}, err);
    return pid < 0 ? -1 : program_collect(pid, argv[0], fd, output, output_size, err);
}
