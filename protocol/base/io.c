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

/* Returns how much the socket took. */
static ssize_t send_pieces(int fd, struct iovec *pieces, size_t count) {
    ssize_t sent =
        sendmsg(fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = count}, MSG_NOSIGNAL | MSG_DONTWAIT);
    return sent < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : sent;
}

int buffer_send(struct buffer *buffer, int fd) {
    ssize_t sent =
        buffer->len ? send_pieces(fd, &(struct iovec){buffer->memory + buffer->head, buffer->len}, 1) : 0;
    if (sent > 0) buffer_consume(buffer, (size_t)sent);
    return sent < 0 ? -1 : 0;
}

int buffer_send_with(struct buffer *buffer, const struct loans *loans, int fd) {
    if (loans->count == 0) return buffer_send(buffer, fd);
    struct iovec pieces[2 * MAX_LOANS + 1];
    uint8_t *own = buffer->memory + buffer->head;
    size_t count = 0, at = 0;
    for (const struct loan *loan = loans->each; loan < loans->each + loans->count; at = loan++->at) {
        pieces[count++] = (struct iovec){own + at, loan->at - at};
        pieces[count++] = (struct iovec){(void *)loan->bytes.data, loan->bytes.len};
    }
    pieces[count++] = (struct iovec){own + at, buffer->len - at};
    ssize_t sent = send_pieces(fd, pieces, count);
    if (sent < 0) return -1;

    AUTO(buffer_free) struct buffer rest = {0};
    size_t left = (size_t)sent;
    for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
        size_t skip = MIN(left, piece->iov_len);
        left -= skip;
        if (buffer_append(&rest, (uint8_t *)piece->iov_base + skip, piece->iov_len - skip) < 0) return -1;
    }
    buffer_consume(buffer, buffer->len);
    if (rest.len == 0) return 0;
    buffer_free(buffer);
    *buffer = rest;
    rest = (struct buffer){0};
    return 0;
}

ssize_t send_with_fd(int fd, const void *data, size_t len, int passed_fd) {
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof passed_fd)];
    } rights = {.room = {0}};
    rights.header = (struct cmsghdr){CMSG_LEN(sizeof passed_fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&rights.header), &passed_fd, sizeof passed_fd);
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, len},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = passed_fd < 0 ? 0 : sizeof rights};
    return sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

uint64_t monotonic_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}
