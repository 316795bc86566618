/* Helpers for descriptors and small files. Each returns -1 with errno set on failure. */
#pragma once

#include "protocol/base/buffer.h"
#include <sys/types.h>

int write_all(int fd, const void *data, size_t len);
/* Copies from the current position of `from` to its end. */
int copy_all(int from, int to);

/* Reads the start of a file as a string. On failure the string is empty. */
int read_text_at(int dir_fd, const char *path, char *out, size_t out_size);
/* Writes to a file that exists, in one call, as the kernel's control files want. */
int write_text_at(int dir_fd, const char *path, const char *text);
int write_number_at(int dir_fd, const char *path, uint64_t number);

/* mkdir -p, for the path itself and for what is above it. */
int make_folders(const char *path, mode_t mode);
int make_parent_folders(const char *path, mode_t mode);

/* Appends up to `most` bytes from a descriptor to a buffer; returns what read does. */
ssize_t buffer_read(struct buffer *buffer, int fd, size_t most);
/* Sends as much of a buffer as the socket takes now. Never blocks, and never raises SIGPIPE. */
int buffer_send(struct buffer *buffer, int fd);
/* The same as putting the loans into the buffer first, but only what the socket does not take is copied. */
int buffer_send_with(struct buffer *buffer, const struct loans *loans, int fd);
/* Sends a few bytes in the same way, with a descriptor unless that is -1. */
ssize_t send_with_fd(int fd, const void *data, size_t len, int passed_fd);

uint64_t monotonic_ms(void);
