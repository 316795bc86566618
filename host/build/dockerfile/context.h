/* The folder that a build copies from. No path or symlink leads out of it. */
#pragma once

#include "host/build/dockerfile/ignore.h"
#include "host/build/members.h"
#include <limits.h>

struct context {
    char path[PATH_MAX]; /* real, with a final slash */
    int fd;
    struct ignore ignore;
};

/* Reads DOCKERFILE.dockerignore, or else the folder's .dockerignore. Close it even if this fails. */
int context_open(struct context *context, const char *folder, const char *dockerfile, struct error *err);
void context_close(struct context *context);

/* Pours what a pattern matches, as root's: a file by its name, and of a folder its content. */
int context_pour(const struct context *context, const char *pattern, bool unpacks_archives, struct sink *sink,
                 struct error *err);

/* Reads no more than a little over `most`. Fails with -1 and errno. */
int read_whole_file(const char *path, size_t most, struct buffer *content);
