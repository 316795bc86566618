/* Finds and runs the system's programs that kiln relies on. */
#pragma once

#include "protocol/base/error.h"
#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct program {
    const char *name, *package;
};

extern const struct program bubblewrap_program, mke2fs_program;

/* Looks in the system's folders, not in PATH: a jail holds /usr and nothing else. */
int program_find(const struct program *program, char path[static PATH_MAX], struct error *err);

struct spawn {
    const char *const *argv;
    const int *fds; /* become 0, 1, 2 and so on, with -1 for /dev/null */
    int fd_count;
    bool own_session;
    bool keeps_environment;
};

/* Starts a program with default signal handling and no other descriptors. Returns its process id. */
pid_t program_spawn(const struct spawn *spawn, struct error *err);
/* Blocks until it ends, and fails unless it succeeded. */
int program_wait(pid_t pid, const char *name, struct error *err);
/* Waits too, and keeps the last of what it printed to the file `log_fd`, which on failure is also the error.
 */
int program_collect(pid_t pid, const char *name, int log_fd, char *output, size_t output_size,
                    struct error *err);
/* Starts a program, and collects it. */
int program_capture(const char *const *argv, char *output, size_t output_size, struct error *err);
