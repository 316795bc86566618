/* kiln-notary: puts one sandbox's secrets into its requests. See docs/secrets.md. */
#include "host/notary/confine.h"
#include "host/notary/tunnel.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define DEADLINE_CHECK_MS 1000
#define GUESTS_SIDE 1 /* in the lowest bit of an event's pointer */

static struct {
    int epoll_fd;
    struct sessions sessions;
    struct note terms;
    struct buffer terms_bytes; /* with the next, what the terms point into */
    struct frame_reader terms_reader;
    struct list tunnels, due;
    uint64_t next_check_ms;
} notary;

/* ---- Starting ---- */

static int watch(int fd, uint32_t events, uintptr_t tag) {
    return epoll_ctl(notary.epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, .data.u64 = tag});
}

/* No secret is read before this is done. */
static int seal(struct error *err) {
    struct rlimit files;
    if (prctl(PR_SET_DUMPABLE, 0) < 0) return error_errno(err, "forbid core dumps");
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGPIPE, SIG_IGN);
    notary.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (notary.epoll_fd < 0 || watch(NOTARY_FD, EPOLLIN, 0) < 0) return error_errno(err, "watch the broker");
    return sessions_open(&notary.sessions, err) < 0 ? -1 : notary_confine(err);
}

static int read_terms(struct error *err) {
    int got;
    while (
        !(got = frame_read(&notary.terms_reader, &notary.terms_bytes, &note_vocabulary, &notary.terms, err)))
        if (buffer_read(&notary.terms_bytes, NOTARY_TERMS_FD, 64 * KIB) <= 0)
            return error_set(err, EPIPE, "the broker has gone");
    close(NOTARY_TERMS_FD);
    if (got < 0) return -1;
    if (notary.terms.type != NOTE_TERMS) return error_set(err, EPROTO, "it was sent no terms");
    return sessions_take_terms(&notary.sessions, &notary.terms.terms, err);
}

static int answer(struct notary_answer said) {
    AUTO(buffer_free) struct buffer frame = {0};
    if (frame_write(&frame, &note_vocabulary, &(struct note){NOTE_ANSWER, .answer = said},
                    &(struct error){0}) < 0)
        return -1;
    return write_all(NOTARY_FD, buffer_bytes(&frame).data, frame.len);
}

static int start(struct error *err) {
    list_init(&notary.tunnels);
    list_init(&notary.due);
    if (seal(err) < 0 || read_terms(err) < 0) return -1;
    AUTO_FREE char *certificate = authority_describe(&notary.sessions.authority);
    return certificate && answer((struct notary_answer){.certificate = certificate}) == 0
               ? 0
               : error_no_memory(err);
}

/* ---- Serving ---- */

static void open_tunnel(const struct handover *handover, int guest_fd, int server_fd) {
    const uint32_t events = EPOLLIN | EPOLLOUT | EPOLLET;
    struct tunnel *tunnel = tunnel_new(&notary.sessions, &notary.terms.terms, handover, guest_fd, server_fd);
    if (!tunnel) return;
    list_append(&notary.tunnels, &tunnel->in_all);
    if (watch(guest_fd, events, (uintptr_t)tunnel | GUESTS_SIDE) < 0 ||
        watch(server_fd, events, (uintptr_t)tunnel) < 0)
        tunnel_free(tunnel);
}

/* Returns false once the broker has gone. */
static bool take_connection(void) {
    static uint8_t packet[NOTARY_PACKET_BYTES];
    int fds[2] = {-1, -1};
    _Alignas(struct cmsghdr) char space[CMSG_SPACE(sizeof fds)];
    struct msghdr message = {.msg_iov = &(struct iovec){packet, sizeof packet},
                             .msg_iovlen = 1,
                             .msg_control = space,
                             .msg_controllen = sizeof space};
    ssize_t len = recvmsg(NOTARY_FD, &message, 0);
    if (len <= 0) return false;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    if (rights) memcpy(fds, CMSG_DATA(rights), MIN(rights->cmsg_len - CMSG_LEN(0), sizeof fds));

    AUTO_CLOSE int guest_fd = fds[0], server_fd = fds[1];
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct buffer in = {packet, sizeof packet, .len = (size_t)len};
    struct note note;
    if (server_fd >= 0 && frame_read(&reader, &in, &note_vocabulary, &note, &(struct error){0}) > 0 &&
        note.type == NOTE_CONNECTION)
        open_tunnel(&note.connection, take_fd(&guest_fd), take_fd(&server_fd));
    return true;
}

static void note_event(const struct epoll_event *event) {
    struct tunnel *tunnel = (struct tunnel *)(event->data.u64 & ~(uint64_t)GUESTS_SIDE);
    tunnel->is_abandoned |= event->data.u64 & GUESTS_SIDE && event->events & EPOLLHUP;
    list_append(&notary.due, &tunnel->due);
}

static void advance_tunnels(void) {
    uint64_t now_ms = monotonic_ms();
    struct list batch;
    if (notary.next_check_ms && now_ms >= notary.next_check_ms) {
        notary.next_check_ms = 0;
        LIST_EACH (struct tunnel, tunnel, &notary.tunnels, in_all)
            if (tunnel->deadline_ms) list_append(&notary.due, &tunnel->due);
    }
    list_move(&notary.due, &batch);
    for (struct list *node; (node = list_pop(&batch));) {
        struct tunnel *tunnel = CONTAINER_OF(node, struct tunnel, due);
        enum tunnel_state state = tunnel_advance(tunnel, now_ms);
        if (tunnel->deadline_ms && !notary.next_check_ms) notary.next_check_ms = now_ms + DEADLINE_CHECK_MS;
        if (state == TUNNEL_BUSY) list_append(&notary.due, node);
        if (state == TUNNEL_ENDED) tunnel_free(tunnel);
    }
}

static void serve(void) {
    for (;; advance_tunnels()) {
        struct epoll_event events[64];
        int wait_ms = !list_is_empty(&notary.due) ? 0 : notary.next_check_ms ? DEADLINE_CHECK_MS : -1;
        int count = epoll_wait(notary.epoll_fd, events, COUNT_OF(events), wait_ms);
        for (int i = 0; i < count; i++) {
            if (events[i].data.u64)
                note_event(&events[i]);
            else if (events[i].events & EPOLLHUP || !take_connection())
                return;
        }
    }
}

/* It leaves without OpenSSL's tidying up, which the filter has no room for. */
int main(void) {
    struct error err;
    if (start(&err) == 0) {
        serve();
        _exit(0);
    }
    if (answer((struct notary_answer){.failure = err.message}) < 0)
        fputs("kiln-notary: this program is started by libkiln\n", stderr);
    _exit(1);
}
