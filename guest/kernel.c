#include "guest/kernel.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <glob.h>
#include <spawn.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>

enum { OLDEST_MAJOR = 5, OLDEST_MINOR = 10 };

/* Each is called with arguments that are never valid, so only ENOSYS says anything. */
static const struct {
    long call;
    const char *option;
} optional_calls[] = {
    {SYS_epoll_create1, "CONFIG_EPOLL"},
    {SYS_signalfd4, "CONFIG_SIGNALFD"},
    {SYS_inotify_init1, "CONFIG_INOTIFY_USER"},
    {SYS_setgroups, "CONFIG_MULTIUSER"},
    {SYS_socket, "CONFIG_NET"},
    {SYS_futex, "CONFIG_FUTEX"},
};

int kernel_check(struct error *err) {
    struct utsname system = {0};
    uname(&system);
    char *rest;
    unsigned long major = strtoul(system.release, &rest, 10), minor = *rest ? strtoul(rest + 1, NULL, 10) : 0;
    if (major < OLDEST_MAJOR || (major == OLDEST_MAJOR && minor < OLDEST_MINOR))
        return error_set(err, ENOSYS, "the kernel is %s, and must be %d.%d or later", system.release,
                         OLDEST_MAJOR, OLDEST_MINOR);

    for (size_t i = 0; i < COUNT_OF(optional_calls); i++)
        if (syscall(optional_calls[i].call, -1L, 0L, 0L, 0L, 0L, 0L) < 0 && errno == ENOSYS)
            return kernel_lacks(optional_calls[i].option, err);
    return 0;
}

/* The names sort in the order of their dependencies. The files are removed, as they are in memory. */
int kernel_load_bundled_modules(struct error *err) {
    AUTO(globfree) glob_t found = {0};
    glob("/modules/*.ko", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST))
            return error_errno(err, "load %s", path);
        unlink(path);
    }
    return 0;
}

void kernel_probe_module(const char *name) {
    pid_t pid;
    char *const argv[] = {"/sbin/modprobe", "-q", (char *)name, NULL};
    if (posix_spawn(&pid, argv[0], NULL, NULL, argv, (char *[]){NULL}) == 0) waitpid(pid, NULL, 0);
}

bool kernel_was_given(const char *word) {
    char line[4096], *rest;
    read_text_at(AT_FDCWD, "/proc/cmdline", line, sizeof line);
    for (char *given = strtok_r(line, " \n", &rest); given; given = strtok_r(NULL, " \n", &rest))
        if (strcmp(given, word) == 0) return true;
    return false;
}

bool kernel_was_started_by_kiln(void) {
    return kernel_was_given(STARTED_BY_KILN);
}
