#include "host/broker/secrets/notary.h"

#include "host/broker/reaper.h"
#include "host/keeper/programs.h"
#include "host/notary/terms.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#define QUEUE_BYTES MIB /* for a burst of connections, as far as the system allows */

struct notary {
    struct watch *socket, *terms;
    int process_fd;
    struct bytes unsent; /* of the terms */
    bool has_answered;
    const struct notary_events *events;
    void *data;
};

void notary_close(struct notary **notary) {
    AUTO_FREE struct notary *closing = TAKE(*notary);
    if (!closing) return;
    watch_close(&closing->socket);
    watch_close(&closing->terms);
    if (closing->process_fd < 0) return;
    pidfd_send_signal(closing->process_fd, SIGKILL, NULL, 0);
    reap_later(closing->process_fd);
    close(closing->process_fd);
}

/* If that fails the notary has gone, which its other socket shows. */
static void send_terms(void *data) {
    struct notary *notary = data;
    struct bytes *unsent = &notary->unsent;
    ssize_t sent = send(notary->terms->fd, unsent->data, unsent->len, MSG_NOSIGNAL);
    if (sent > 0) *unsent = (struct bytes){unsent->data + sent, unsent->len - (size_t)sent};
    if (unsent->len && (sent > 0 || errno == EAGAIN))
        watch_for_writing(notary->terms, true);
    else
        watch_close(&notary->terms);
}

/* It has read what guests and servers send, and so is believed no further than its one answer. */
static void on_socket_ready(void *data) {
    struct notary *notary = data;
    AUTO(buffer_free) struct buffer in = {0};
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct note note;
    struct error why;
    if (buffer_read(&in, notary->socket->fd, NOTARY_PACKET_BYTES) < 0 && errno == EAGAIN) return;
    if (notary->has_answered || frame_read(&reader, &in, &note_vocabulary, &note, &why) <= 0 ||
        note.type != NOTE_ANSWER) {
        notary->events->on_gone(notary->data, &(struct error){ECONNABORTED, "kiln-notary has died", ""});
    } else if (note.answer.failure[0]) {
        error_format(&why, EIO, "kiln-notary: %s", note.answer.failure);
        notary->events->on_gone(notary->data, &why);
    } else {
        notary->has_answered = true;
        notary->events->on_ready(notary->data, note.answer.certificate);
    }
}

/* In a session of its own, so that a Ctrl-C meant for the caller does not reach it. */
static int spawn_with(const struct paths *paths, int fd, int terms_fd, struct error *err) {
    char path[PATH_MAX];
    struct spawn spawn = {.argv = (const char *const[]){path, NULL},
                          .fds = (const int[]){-1, -1, -1, [NOTARY_FD] = fd, [NOTARY_TERMS_FD] = terms_fd},
                          .fd_count = NOTARY_TERMS_FD + 1,
                          .own_session = true};
    pid_t pid = paths_find_helper(paths, "kiln-notary", path, err) < 0 ? -1 : program_spawn(&spawn, err);
    if (pid < 0) return -1;
    int process_fd = pidfd_open(pid, 0);
    if (process_fd >= 0) return process_fd;
    error_format_errno(err, "watch kiln-notary");
    kill(pid, SIGKILL);
    program_wait(pid, "", &(struct error){0});
    return -1;
}

/* Returns the notary's end. */
static int open_socket(struct watch **ours, uv_loop_t *loop, int type, void (*ready)(void *), void *data) {
    int ends[2];
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) < 0) return -1;
    AUTO_CLOSE int theirs = ends[1];
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){QUEUE_BYTES}, sizeof(int));
    return (*ours = watch_open(loop, ends[0], ready, data)) ? take_fd(&theirs) : -1;
}

static int set_up(struct notary *notary, kiln_broker *broker, struct error *err) {
    AUTO_CLOSE int fd = open_socket(&notary->socket, broker->loop, SOCK_SEQPACKET, on_socket_ready, notary);
    AUTO_CLOSE int terms_fd =
        fd < 0 ? -1 : open_socket(&notary->terms, broker->loop, SOCK_STREAM, send_terms, notary);
    if (terms_fd < 0) return error_errno(err, "start kiln-notary");
    if ((notary->process_fd = spawn_with(&broker->paths, fd, terms_fd, err)) < 0) return -1;
    send_terms(notary);
    return 0;
}

struct notary *notary_start(kiln_broker *broker, struct bytes terms, const struct notary_events *events,
                            void *data, struct error *err) {
    AUTO(notary_close) struct notary *notary = malloc(sizeof *notary);
    if (!notary) {
        *err = NO_MEMORY;
        return NULL;
    }
    *notary = (struct notary){.process_fd = -1, .unsent = terms, .events = events, .data = data};
    return set_up(notary, broker, err) < 0 ? NULL : TAKE(notary);
}

static int send_with_fds(int socket_fd, struct bytes bytes, const int fds[static 2]) {
    _Alignas(struct cmsghdr) char space[CMSG_SPACE(2 * sizeof *fds)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes.data, bytes.len},
                             .msg_iovlen = 1,
                             .msg_control = space,
                             .msg_controllen = sizeof space};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){CMSG_LEN(2 * sizeof *fds), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), fds, 2 * sizeof *fds);
    return sendmsg(socket_fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -1 : 0;
}

int notary_take(struct notary *notary, const char *name, uint16_t port, int server_fd, struct error *err) {
    AUTO(buffer_free) struct buffer frame = {0};
    int ends[2];
    if (frame_write(&frame, &note_vocabulary, &(struct note){NOTE_CONNECTION, .connection = {name, port}},
                    err) < 0)
        return -1;
    if (fcntl(server_fd, F_SETFL, O_NONBLOCK) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "hand a connection to kiln-notary");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    if (send_with_fds(notary->socket->fd, buffer_bytes(&frame), (const int[]){theirs, server_fd}) < 0)
        return error_errno(err, "hand a connection to kiln-notary");
    return take_fd(&ours);
}
