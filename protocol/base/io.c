#include "protocol/base/io.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

int write_all(int fd, const void *data, size_t len) {
    for (size_t done = 0; done < len;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, len - done));
        if (written < 0) return -1;
        done += (size_t)written;
    }
    return 0;
}

int copy_all(int from, int to) {
    ssize_t moved;
    while ((moved = sendfile(to, from, NULL, MIB)) > 0) continue;
    /* sendfile takes neither a pipe nor most of /proc as its source. */
    if (moved == 0 || errno != EINVAL) return (int)moved;

    AUTO(buffer_free) struct buffer chunk = {0};
    while ((moved = buffer_read(&chunk, from, 256 * KIB)) > 0) {
        if (write_all(to, buffer_bytes(&chunk).data, chunk.len) < 0) return -1;
        buffer_consume(&chunk, chunk.len);
    }
    return (int)moved;
}

int read_text_at(int dir_fd, const char *path, char *out, size_t out_size) {
    out[0] = '\0';
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return -1;
    size_t len = 0;
    ssize_t got;
    while ((got = TEMP_FAILURE_RETRY(read(fd, out + len, out_size - 1 - len))) > 0) len += (size_t)got;
    out[got < 0 ? 0 : len] = '\0';
    return (int)got;
}

int write_text_at(int dir_fd, const char *path, const char *text) {
    AUTO_CLOSE int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : write_all(fd, text, strlen(text));
}

int write_number_at(int dir_fd, const char *path, uint64_t number) {
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, number);
    return write_text_at(dir_fd, path, text);
}

int make_parent_folders(const char *path, mode_t mode) {
    char partial[PATH_MAX];
    if (text_format(partial, sizeof partial, "%s", path) < 0) return -1;
    for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/'));) {
        if (slash[strspn(slash, "/")] == '\0') break;
        *slash = '\0';
        if (mkdir(partial, mode) < 0 && errno != EEXIST) return -1;
        *slash = '/';
    }
    return 0;
}

int make_folders(const char *path, mode_t mode) {
    if (make_parent_folders(path, mode) < 0) return -1;
    return mkdir(path, mode) < 0 && errno != EEXIST ? -1 : 0;
}

ssize_t buffer_read(struct buffer *buffer, int fd, size_t most) {
    uint8_t *room = buffer_reserve(buffer, most);
    if (!room) {
        errno = ENOMEM;
        return -1;
    }
    ssize_t got = TEMP_FAILURE_RETRY(read(fd, room, most));
    if (got > 0) buffer->len += (size_t)got;
    return got;
}

int buffer_send_with(struct buffer *buffer, struct bytes tail, int fd) {
    if (buffer->len + tail.len == 0) return 0;
    struct iovec pieces[] = {{(void *)buffer_bytes(buffer).data, buffer->len}, {(void *)tail.data, tail.len}};
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = COUNT_OF(pieces)};
    ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) return -1;

    size_t all = (size_t)MAX(sent, 0), of_tail = all - MIN(all, buffer->len);
    buffer_consume(buffer, all - of_tail);
    return of_tail < tail.len ? buffer_append(buffer, tail.data + of_tail, tail.len - of_tail) : 0;
}

int buffer_send(struct buffer *buffer, int fd) {
    return buffer_send_with(buffer, (struct bytes){0}, fd);
}

uint64_t monotonic_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}
