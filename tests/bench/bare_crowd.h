/* The floor for a crowd: a socket to each simulated guest and an epoll set, with no other state. */
#pragma once

#include "protocol/base/buffer.h"

struct bare_crowd {
    int epoll_fd, *fds;
    size_t count;
    struct buffer request;
};

void bare_crowd_open(struct bare_crowd *crowd, const char *socket_path, size_t count);
/* Sends each guest the same frame, and reads each answer without looking at it. */
void bare_crowd_echo(const struct bare_crowd *crowd);
void bare_crowd_close(struct bare_crowd *crowd);
