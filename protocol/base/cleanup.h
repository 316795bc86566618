/* Resources that release themselves at the end of their scope. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Closes *fd unless it is -1, and leaves -1 behind. Keeps errno. */
static inline void close_fd(int *fd) {
    int saved = errno;
    if (*fd >= 0) close(*fd);
    *fd = -1;
    errno = saved;
}

/* Hands a descriptor over, so that its scope closes nothing. */
static inline int take_fd(int *fd) {
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void cleanup_free(void *pointer) {
    free(*(void **)pointer);
}

static inline void cleanup_dir(DIR **dir) {
    if (*dir) closedir(*dir);
}

static inline void cleanup_file(FILE **file) {
    if (*file) fclose(*file);
}

#define AUTO(release) __attribute__((cleanup(release)))
#define AUTO_CLOSE AUTO(close_fd)
#define AUTO_FREE AUTO(cleanup_free)
#define AUTO_CLOSEDIR AUTO(cleanup_dir)
#define AUTO_FCLOSE AUTO(cleanup_file)

/* Hands a pointer over, so that its scope frees nothing. */
#define TAKE(pointer)                           \
    ({                                          \
        __typeof__(pointer) taken_ = (pointer); \
        (pointer) = NULL;                       \
        taken_;                                 \
    })
