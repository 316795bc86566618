/* Each direction ends by a shutdown. A side that closes before both have ended has reset the connection. */
#include "guest/network/tunnel.h"

#include "guest/loop.h"
#include "guest/platform.h"
#include "guest/vsock.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/message.h"
#include "protocol/pieces.h"
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#define PIECE_BYTES MIB
#define WIDE_TUNNELS 8 /* the others get small buffers, so that many slow readers cannot fill the memory */
#define NARROW_BYTES (64 * KIB)
#define DRAIN_CHECK_MS 20
#define FORGOTTEN_AFTER_S 90 /* a closed socket that waits for the other side's end is gone after 60 s */

enum fate { FLOWING, ENDED, SOURCE_FAILED, SINK_FAILED };

struct direction {
    enum fate fate;
    size_t piece_bytes;
    struct buffer held; /* what the sink had no room for */
    enum { AS_IT_IS, CUTS_PIECES, JOINS_PIECES } framing;
    struct piece_reader reader;
    bool is_ending; /* once what is held has gone */
};

struct tunnel {
    struct task task;
    struct watch host, tcp;
    struct direction up, down;
    uint16_t port;      /* of an inbound one */
    int dialled_family; /* while that connects */
};

static size_t outbound_count, inbound_count;

static void set(int fd, int level, int option, int value) {
    setsockopt(fd, level, option, &value, sizeof value);
}

static void answer(int host_fd, int error) {
    AUTO(buffer_free) struct buffer frame = {0};
    struct message verdict = {MSG_VERDICT, .verdict = {(uint64_t)error}};
    if (frame_write(&frame, &message_vocabulary, &verdict, &(struct error){0}) == 0)
        buffer_send(&frame, host_fd);
}

void tunnel_decline(int host_fd, int error) {
    answer(host_fd, error);
    close(host_fd);
}

static void tunnel_free(struct tunnel *tunnel) {
    *(tunnel->port ? &inbound_count : &outbound_count) -= 1;
    task_cancel(&tunnel->task);
    watch_close(&tunnel->host);
    watch_close(&tunnel->tcp);
    buffer_free(&tunnel->up.held);
    buffer_free(&tunnel->down.held);
    free(tunnel);
}

/* What is to be sent on for the bytes that were read, before which there is room for a length. */
static struct bytes reframe(struct direction *direction, uint8_t *bytes, size_t len) {
    if (direction->framing == JOINS_PIECES) len = pieces_join(&direction->reader, bytes, len);
    direction->is_ending |= direction->reader.has_ended;
    if (direction->framing != CUTS_PIECES) return (struct bytes){bytes, len};
    piece_write_head(bytes - PIECE_HEAD_BYTES, len);
    return (struct bytes){bytes - PIECE_HEAD_BYTES, len + PIECE_HEAD_BYTES};
}

/* Moves one piece. Returns whether there may be more that no event will announce. */
static bool move(struct direction *direction, struct watch *source, const struct watch *sink) {
    static uint8_t room[PIECE_HEAD_BYTES + PIECE_BYTES];
    uint8_t *piece = room + PIECE_HEAD_BYTES;
    struct buffer *held = &direction->held;
    if (direction->fate == FLOWING && buffer_send(held, sink->fd) < 0) direction->fate = SINK_FAILED;
    if (direction->fate == FLOWING && direction->is_ending && !held->len) direction->fate = ENDED;
    if (direction->fate != FLOWING || held->len || !source->ready) return false;
    buffer_free(held);

    ssize_t len = recv(source->fd, piece, direction->piece_bytes, 0);
    if (len < 0 && errno != EAGAIN) direction->fate = SOURCE_FAILED;
    direction->is_ending = len == 0;
    /* A short read has emptied the socket. More bytes will bring a new edge; an end seen already will not. */
    source->ready =
        (size_t)len == direction->piece_bytes || source->is_hung_up || (len > 0 && platform->hides_hang_ups);
    if (len < 0) return false;
    struct bytes onward = reframe(direction, piece, (size_t)len);
    if (onward.len && buffer_send_with(held, &(struct loans){1, {{0, onward}}}, sink->fd) < 0)
        direction->fate = SINK_FAILED;
    if (direction->fate == FLOWING && direction->is_ending && !held->len) direction->fate = ENDED;
    return direction->fate == FLOWING && !held->len && source->ready;
}

static bool is_closed(int fd) {
    return send(fd, "", 0, MSG_NOSIGNAL) < 0 && errno != EAGAIN;
}

static int pending_error(int fd) {
    int error = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    return error;
}

/* The socket's error would not do, as the first call that meets it takes it. */
static bool has_lost_its_program(const struct tunnel *tunnel) {
    struct tcp_info info = {0};
    getsockopt(tunnel->tcp.fd, SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_state == TCP_CLOSE;
}

/* A reset throws away what has not been sent, so it waits for that. */
static void reset_when_drained(struct tunnel *tunnel) {
    int unsent = 0;
    if (!has_lost_its_program(tunnel) && ioctl(tunnel->tcp.fd, SIOCOUTQNSD, &unsent) == 0 && unsent) {
        task_schedule_at(&tunnel->task, monotonic_ms() + DRAIN_CHECK_MS);
        return;
    }
    setsockopt(tunnel->tcp.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    tunnel_free(tunnel);
}

/* A VMM that frames would drop what it still holds if the guest closed first. */
static bool awaits_host(const struct tunnel *tunnel) {
    return tunnel->up.framing == CUTS_PIECES && tunnel->up.fate == ENDED && !is_closed(tunnel->host.fd);
}

static void relay(struct task *task) {
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, task);
    struct direction *up = &tunnel->up, *down = &tunnel->down;
    bool was_up = up->fate == FLOWING, was_down = down->fate == FLOWING;
    if (move(down, &tunnel->host, &tunnel->tcp)) task_schedule(task);
    if (was_down && down->fate == ENDED) {
        /* Whoever has dialled a port may simply close when it is done. */
        if (!tunnel->port && up->fate != ENDED && is_closed(tunnel->host.fd))
            down->fate = SOURCE_FAILED;
        else
            shutdown(tunnel->tcp.fd, SHUT_WR);
    }
    if (down->fate == ENDED && up->fate == FLOWING && is_closed(tunnel->host.fd)) up->fate = SINK_FAILED;
    if (move(up, &tunnel->tcp, &tunnel->host)) task_schedule(task);
    if (was_up && up->fate == ENDED && down->fate != SINK_FAILED) {
        if (up->framing == AS_IT_IS) shutdown(tunnel->host.fd, SHUT_WR);
        set(tunnel->tcp.fd, SOL_TCP, TCP_KEEPIDLE, FORGOTTEN_AFTER_S);
        set(tunnel->tcp.fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    }

    if (down->fate == SOURCE_FAILED)
        reset_when_drained(tunnel);
    else if (down->fate == ENDED && awaits_host(tunnel))
        return;
    else if (up->fate == SOURCE_FAILED || (up->fate != FLOWING && down->fate != FLOWING) ||
             (up->fate == ENDED && pending_error(tunnel->tcp.fd)))
        tunnel_free(tunnel);
}

static void begin(struct tunnel *tunnel) {
    set(tunnel->tcp.fd, SOL_TCP, TCP_NODELAY, 1);
    bool is_narrow = inbound_count + outbound_count > WIDE_TUNNELS;
    tunnel->up.piece_bytes = tunnel->down.piece_bytes = is_narrow ? NARROW_BYTES : PIECE_BYTES;
    if (is_narrow) {
        vsock_set_window(tunnel->host.fd, NARROW_BYTES);
        set(tunnel->tcp.fd, SOL_SOCKET, SO_SNDBUF, NARROW_BYTES);
    }
    answer(tunnel->host.fd, 0);
    tunnel->task.run = relay;
    task_schedule(&tunnel->task);
}

static int watch_socket(struct tunnel *tunnel, struct watch *watch, int fd) {
    return watch_open(watch, fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP, &tunnel->task);
}

static struct tunnel *tunnel_new(struct tunnel_end host, uint16_t port) {
    bool has_room = port ? inbound_count < MAX_INBOUND_TUNNELS : outbound_count < MAX_OUTBOUND_TUNNELS;
    struct tunnel *tunnel = has_room ? malloc(sizeof *tunnel) : NULL;
    if (!tunnel) {
        tunnel_decline(host.fd, EAGAIN);
        return NULL;
    }
    *tunnel = (struct tunnel){.tcp = NO_WATCH, .port = port};
    if (host.is_framed) tunnel->up.framing = CUTS_PIECES;
    if (host.is_framed) tunnel->down.framing = JOINS_PIECES;
    *(port ? &inbound_count : &outbound_count) += 1;
    if (watch_socket(tunnel, &tunnel->host, host.fd) == 0) return tunnel;
    tunnel_free(tunnel);
    return NULL;
}

void tunnel_open_outbound(struct tunnel_end host, int tcp_fd) {
    AUTO_CLOSE int owned = tcp_fd;
    struct tunnel *tunnel = tunnel_new(host, 0);
    if (!tunnel) return;
    if (watch_socket(tunnel, &tunnel->tcp, take_fd(&owned)) == 0)
        begin(tunnel);
    else
        tunnel_free(tunnel);
}

static int dial(struct tunnel *tunnel, int family) {
    struct sockaddr_in ip4 = {AF_INET, htons(tunnel->port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_in6 ip6 = {AF_INET6, htons(tunnel->port), 0, IN6ADDR_LOOPBACK_INIT, 0};
    tunnel->dialled_family = family;
    watch_close(&tunnel->tcp);
    AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int status = family == AF_INET ? connect(fd, (struct sockaddr *)&ip4, sizeof ip4)
                                   : connect(fd, (struct sockaddr *)&ip6, sizeof ip6);
    return status < 0 && errno != EINPROGRESS ? -1 : watch_socket(tunnel, &tunnel->tcp, take_fd(&fd));
}

static void give_up(struct tunnel *tunnel, int error) {
    answer(tunnel->host.fd, error);
    tunnel_free(tunnel);
}

static void await_connection(struct task *task) {
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, task);
    if (!tunnel->tcp.ready && !tunnel->host.is_hung_up) return;
    int error = tunnel->host.is_hung_up ? ECONNABORTED : pending_error(tunnel->tcp.fd);
    if (!error)
        begin(tunnel);
    else if (error != ECONNREFUSED || tunnel->dialled_family == AF_INET6 || dial(tunnel, AF_INET6) < 0)
        give_up(tunnel, error);
}

void tunnel_open_inbound(struct tunnel_end host, uint16_t port) {
    struct tunnel *tunnel = tunnel_new(host, port);
    if (!tunnel) return;
    tunnel->task.run = await_connection;
    if (dial(tunnel, AF_INET) < 0) give_up(tunnel, errno);
}
