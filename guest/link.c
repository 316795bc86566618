#include "guest/link.h"

#include "guest/freeze.h"
#include "guest/identity.h"
#include "guest/jobs.h"
#include "guest/network/capture.h"
#include "guest/network/resolver.h"
#include "guest/network/tunnel.h"
#include "guest/secret.h"
#include "guest/workers/workers.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <malloc.h>
#include <stdio.h>

#define MAX_CONNECTIONS (8 + MAX_TUNNELS_DIALLED)
#define TRIM_AFTER_MS 1000

struct connection {
    struct task task;
    struct watch socket;
    struct wire wire;
    uint64_t serial; /* 0 for a free slot */
};

static struct {
    struct task acceptor, trimmer;
    struct watch listener;
    struct codec codec;
    struct connection connections[MAX_CONNECTIONS], *current;
    uint64_t accepted, session, last_stream;
    bool owns_the_vm;
    bool is_asked; /* about the network, as the latest greeting wants */
} host;

static void set_asked(bool is_asked) {
    host.is_asked = is_asked;
    capture_follow_host(is_asked);
}

static void disconnect(struct connection *connection) {
    if (!connection || !connection->serial) return;
    if (connection == host.current) {
        host.current = NULL;
        jobs_set_link(NULL);
        if (!host.owns_the_vm) set_asked(false); /* it may never come back */
    }
    task_cancel(&connection->task);
    watch_close(&connection->socket);
    wire_reset(&connection->wire);
    connection->serial = 0;
}

static int refuse(struct connection *connection, int code, struct error *err) {
    wire_send(&connection->wire, &(struct message){MSG_REFUSE, .refuse = {(uint64_t)code}}, err);
    return error_set(err, ECONNRESET, "refused");
}

uint64_t link_ask(struct message *message) {
    if (!host.is_asked) return 0;
    message->stream = host.last_stream += 2;
    if (!host.current) return message->stream;
    wire_send(&host.current->wire, message, &(struct error){0});
    task_schedule(&host.current->task);
    return message->stream;
}

/* The connection leaves for good. The host sends nothing more until it has been answered. */
static int become_tunnel(struct connection *connection, const struct message *message, struct error *err) {
    if (!secret_matches(message->tunnel.secret)) return refuse(connection, EACCES, err);
    struct tunnel_end end = {watch_take(&connection->socket), message->tunnel.is_framed};
    if (message->tunnel.port)
        tunnel_open_inbound(end, (uint16_t)message->tunnel.port);
    else
        platform->catcher->on_tunnel(message->stream, end);
    return error_set(err, ECONNRESET, "handed over");
}

/* The answer goes out even to a host of another version, so that it can name the mismatch. */
static int greet(struct connection *connection, const struct message *message, struct error *err) {
    const struct hello *theirs = &message->hello;
    if (message->type == MSG_TUNNEL) return become_tunnel(connection, message, err);
    if (message->type != MSG_HELLO)
        return error_set(err, EPROTO, "a connection did not begin with a greeting");
    if (!secret_admits(theirs)) return refuse(connection, EACCES, err);
    if (theirs->session != host.session) {
        if (host.current) return refuse(connection, EBUSY, err);
        jobs_disown();
        host.session = theirs->session;
    }

    uint64_t ids[MAX_JOBS];
    struct hello ours = {.version = PROTOCOL_VERSION,
                         .oldest = PROTOCOL_OLDEST_VERSION,
                         .capabilities = worker_capabilities(),
                         .jobs = {ids, jobs_list(ids)},
                         .capture_fault = theirs->capture ? capture_begin() : NULL};
    if (wire_send(&connection->wire, &(struct message){MSG_HELLO, .hello = ours}, err) < 0) return -1;
    if (hello_check_version(theirs, err) < 0) return -1;

    disconnect(host.current);
    host.current = connection;
    jobs_set_link(&connection->task);
    connection->wire.compress = theirs->compress;
    identity_adopt(theirs);
    set_asked(theirs->capture);
    freeze_end();
    return 0;
}

static int handle(struct connection *connection, const struct message *message, struct error *err) {
    if (connection != host.current) return greet(connection, message, err);
    if (message->type == MSG_PING)
        return wire_send(&connection->wire, &(struct message){.type = MSG_PONG}, err);
    if (message->type == MSG_VERDICT) {
        resolver_on_verdict(message->stream, message->verdict.error);
        platform->catcher->on_refusal(message->stream);
        return 0;
    }
    if (message->type == MSG_SHUTDOWN) loop_stop();
    if (message->type == MSG_FREEZE && platform->containment->freeze)
        freeze_begin(platform->containment, &message->freeze, &connection->task);
    return jobs_receive(message, &connection->wire, err);
}

static int receive(struct connection *connection, struct error *err) {
    if (!connection->socket.ready) return 0;
    ssize_t len = buffer_read(&connection->wire.in, connection->socket.fd, WIRE_READ_BYTES);
    if (len < 0 && errno == EAGAIN) {
        connection->socket.ready = false;
        return 0;
    }
    if (len <= 0) return error_set(err, ECONNRESET, "closed");
    /* A short read has emptied the socket. More bytes will bring a new edge; an end seen already will not. */
    connection->socket.ready =
        len == WIRE_READ_BYTES || connection->socket.is_hung_up || platform->hides_hang_ups;
    if (connection->socket.ready) task_schedule(&connection->task);

    struct message message;
    int got;
    while ((got = wire_receive(&connection->wire, &message, err)) > 0)
        if (handle(connection, &message, err) < 0) return -1;
    return got;
}

static int send_some(struct connection *connection, struct error *err) {
    struct wire *wire = &connection->wire;
    bool is_current = connection == host.current;
    if (is_current && freeze_is_complete() && wire_send(wire, &(struct message){.type = MSG_FROZEN}, err) < 0)
        return -1;
    /* Many frames to a call: after each call the kernel's vsock worker takes a turn, and wakes the host. */
    struct loans loans = {0};
    int has_more = is_current ? jobs_send(wire, &loans, err) : 0;
    if (has_more < 0) return -1;
    if (buffer_send_with(&wire->out, &loans, connection->socket.fd) < 0)
        return error_set(err, ECONNRESET, "closed");
    /* With bytes left over, the socket's own event says when to go on. */
    if (has_more && wire->out.len == 0) task_schedule(&connection->task);
    return 0;
}

static void run_connection(struct task *task) {
    struct connection *connection = CONTAINER_OF(task, struct connection, task);
    struct error err;
    if (receive(connection, &err) < 0 || send_some(connection, &err) < 0) {
        if (err.code != ECONNRESET) fprintf(stderr, "kiln-init: dropped a link: %s\n", err.message);
        buffer_send(&connection->wire.out, connection->socket.fd);
        disconnect(connection);
    }
    if (jobs_are_released()) task_schedule_at(&host.trimmer, monotonic_ms() + TRIM_AFTER_MS);
}

/* An idle supervisor gives its buffers back. */
static void trim(struct task *task) {
    (void)task;
    if (!jobs_are_released()) return;
    if (host.current && host.current->wire.in.len == 0) buffer_free(&host.current->wire.in);
    if (host.current && host.current->wire.out.len == 0) buffer_free(&host.current->wire.out);
    codec_free(&host.codec);
    malloc_trim(0);
}

/* Connections that never greet cannot lock the host out: the oldest of them gives way. */
static struct connection *take_slot(void) {
    struct connection *oldest = NULL;
    for (struct connection *slot = host.connections; slot < host.connections + MAX_CONNECTIONS; slot++)
        if (slot != host.current && (!oldest || slot->serial < oldest->serial)) oldest = slot;
    disconnect(oldest);
    return oldest;
}

static void accept_connections(struct task *task) {
    (void)task;
    for (int fd; (fd = platform->accept(host.listener.fd)) >= 0;) {
        struct connection *connection = take_slot();
        *connection = (struct connection){.task.run = run_connection, .wire.codec = &host.codec};
        if (watch_open(&connection->socket, fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP, &connection->task) == 0)
            connection->serial = ++host.accepted;
    }
}

int link_open(struct error *err) {
    host.owns_the_vm = platform->was_started_by_kiln();
    host.acceptor.run = accept_connections;
    host.trimmer.run = trim;
    int fd = platform->listen(err);
    if (fd < 0) return -1;
    return watch_open(&host.listener, fd, EPOLLIN, &host.acceptor) < 0 ? error_errno(err, "watch the link")
                                                                       : 0;
}
