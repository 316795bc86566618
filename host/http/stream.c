#include "host/http/stream.h"

#include "host/http/tls.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <netinet/tcp.h>
#include <openssl/err.h>

#define RECORD_BYTES SSL3_RT_MAX_PLAIN_LENGTH
#define BULK_BYTES (256 * KIB)
#define MAX_OUTPUT_BYTES (2 * GIB)
#define MAX_ENCRYPTED_BYTES (4 * BULK_BYTES) /* reached only by a peer that draws alerts and reads none */
#define KEEPALIVE_SECONDS 30

static void fail(struct stream *stream, int code) {
    errno = code;
    if (!stream->failure.code) error_errno(&stream->failure, "the connection failed");
}

/* ---- TLS. It writes to a buffer, since OpenSSL's own way to a socket raises SIGPIPE. ---- */

static int on_encrypted(BIO *bio, const char *data, int len) {
    struct buffer *encrypted = BIO_get_data(bio);
    return encrypted->len > MAX_ENCRYPTED_BYTES || buffer_append(encrypted, data, len) < 0 ? -1 : len;
}

static long on_control(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static bool attach_tls(struct stream *stream, int fd) {
    static BIO_METHOD *method;
    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "buffer"))) {
        BIO_meth_set_write(method, on_encrypted);
        BIO_meth_set_ctrl(method, on_control);
    }
    BIO *sink = method ? BIO_new(method) : NULL;
    if (!sink) return false;
    BIO_set_data(sink, &stream->encrypted);
    SSL_set0_wbio(stream->tls, sink);
    return SSL_set_rfd(stream->tls, fd);
}

static void note_tls_stop(struct stream *stream, int result) {
    int reason = SSL_get_error(stream->tls, result);
    if (reason == SSL_ERROR_WANT_READ) return;
    stream->has_ended = stream->is_hung_up = true;
    if (reason == SSL_ERROR_ZERO_RETURN || stream->failure.code) return;
    if (reason == SSL_ERROR_SYSCALL) return fail(stream, OR_DEFAULT(errno, ECONNRESET));
    buffer_send(&stream->encrypted, stream->fd); /* the alert that tells the peer why */
    tls_explain(stream->tls, &stream->failure);
}

static void hear_first_byte(struct stream *stream) {
    uint8_t byte;
    if (recv(stream->fd, &byte, 1, MSG_PEEK) <= 0 || byte == SSL3_RT_HANDSHAKE) return;
    SSL_free(TAKE(stream->tls));
    stream->has_declined_tls = true;
}

/* Leaves no part of a record inside OpenSSL, where it would cause no event. */
static size_t decrypt(struct stream *stream, uint8_t *room, size_t room_len) {
    size_t len = 0;
    ERR_clear_error();
    while (room_len - len >= RECORD_BYTES) {
        int got = SSL_read(stream->tls, room + len, RECORD_BYTES);
        if (got <= 0) {
            note_tls_stop(stream, got);
            break;
        }
        len += got;
    }
    return len;
}

static bool encrypt_more(struct stream *stream) {
    if (!stream->output.len) return false;
    ERR_clear_error();
    int len = SSL_write(stream->tls, buffer_bytes(&stream->output).data, MIN(stream->output.len, BULK_BYTES));
    if (len > 0)
        buffer_consume(&stream->output, len);
    else
        note_tls_stop(stream, len);
    return stream->encrypted.len;
}

/* ---- Bytes in and out. ---- */

/* A tunnel to a guest is reset by being closed, which reads as an end but takes no more. */
static bool is_closed_early(const struct stream *stream) {
    return !stream->is_shut && send(stream->fd, "", 0, MSG_NOSIGNAL) < 0 && errno != EAGAIN;
}

static size_t read_plain(struct stream *stream, uint8_t *room, size_t room_len) {
    ssize_t len = recv(stream->fd, room, room_len, 0);
    if (len > 0) return len;
    if (len < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
    if (len < 0)
        fail(stream, errno);
    else if (is_closed_early(stream))
        fail(stream, ECONNRESET);
    stream->has_ended = stream->is_hung_up = true;
    return 0;
}

static void receive(struct stream *stream) {
    size_t room_len = stream->is_bulky ? BULK_BYTES : 2 * RECORD_BYTES;
    uint8_t *room = buffer_reserve(&stream->input, room_len);
    if (!room) {
        stream->has_ended = stream->is_hung_up = true;
        return fail(stream, ENOMEM);
    }
    if (stream->tls && SSL_is_server(stream->tls) && SSL_in_before(stream->tls)) hear_first_byte(stream);
    size_t len = stream->tls ? decrypt(stream, room, room_len) : read_plain(stream, room, room_len);
    stream->input.len += len;
    if (len > RECORD_BYTES) stream->is_bulky = true;
}

void stream_write(struct stream *stream, const void *data, size_t len) {
    if (stream->failure.code) return;
    if (len > MAX_OUTPUT_BYTES - stream->output.len || buffer_append(&stream->output, data, len) < 0)
        fail(stream, ENOMEM);
}

/* Returns whether all of it went. */
static bool transmit(struct stream *stream, struct buffer *buffer) {
    size_t len = buffer->len;
    if (len && !stream->failure.code && buffer_send(buffer, stream->fd) < 0) fail(stream, errno);
    stream->sent_bytes += len - buffer->len;
    return !buffer->len && !stream->failure.code;
}

static void shut(struct stream *stream) {
    stream->is_shut = true;
    if (stream->tls && SSL_is_init_finished(stream->tls)) SSL_shutdown(stream->tls);
    transmit(stream, &stream->encrypted);
    buffer_free(&stream->encrypted);
    shutdown(stream->fd, SHUT_WR);
}

void stream_send(struct stream *stream) {
    if (!stream->tls)
        transmit(stream, &stream->output);
    else
        while (transmit(stream, &stream->encrypted) && encrypt_more(stream)) continue;
    if (stream->is_ending && !stream->is_shut && !stream->failure.code && !stream_backlog(stream))
        shut(stream);
}

void stream_end(struct stream *stream) {
    stream->is_ending = true;
}

void stream_end_with_reset(struct stream *stream) {
    if (!stream->is_shut)
        setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

size_t stream_backlog(const struct stream *stream) {
    return stream->output.len + stream->encrypted.len;
}

bool stream_has_news(const struct stream *stream) {
    char byte;
    return recv(stream->fd, &byte, 1, MSG_PEEK) > 0;
}

void stream_trim(struct stream *stream) {
    if (!stream->input.len) buffer_free(&stream->input);
    if (!stream->output.len) buffer_free(&stream->output);
    if (!stream->encrypted.len) buffer_free(&stream->encrypted);
    stream->is_bulky = false;
}

/* ---- Turns. ---- */

static void give_turn(struct stream *stream) {
    uv_check_stop(&stream->soon);
    uv_idle_stop(&stream->restless);
    stream->on_turn(stream->data);
}

static void on_check(uv_check_t *check) {
    give_turn(check->data);
}

static void on_idle(uv_idle_t *idle) {
    give_turn(idle->data);
}

/* libuv runs idle handles before it polls, and check handles after: whichever comes first gives the turn. */
void stream_wake(struct stream *stream) {
    if (stream->fd < 0) return;
    uv_check_start(&stream->soon, on_check);
    uv_idle_start(&stream->restless, on_idle);
}

void stream_hand_over(struct stream *stream, void (*on_turn)(void *data), void *data) {
    stream->on_turn = on_turn;
    stream->data = data;
    stream_wake(stream);
}

/* On an error libuv stops polling. The next read or write meets the same error. */
static void on_poll(uv_poll_t *poll, int status, int events) {
    struct stream *stream = poll->data;
    if (status < 0) {
        events = stream->events | UV_DISCONNECT;
        stream->events = 0;
    }
    if (events & UV_DISCONNECT) stream->is_hung_up = true;
    if (events & UV_READABLE) receive(stream);
    give_turn(stream);
}

void stream_wait(struct stream *stream, bool wants_input) {
    const struct buffer *unsent = stream->tls ? &stream->encrypted : &stream->output;
    int events = stream->is_hung_up ? 0 : UV_DISCONNECT;
    if (wants_input && !stream->has_ended) events |= UV_READABLE;
    if (unsent->len && !stream->failure.code) events |= UV_WRITABLE;
    if (events != stream->events) uv_poll_start(&stream->poll, events, on_poll);
    stream->events = events;
}

/* Keep-alive probes find a peer whose machine has gone, while a reply waits on a quiet job. */
static void tune(int fd) {
    const int on = 1, seconds = KEEPALIVE_SECONDS;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof seconds);
}

struct stream *stream_open(uv_loop_t *loop, SSL *tls, void (*on_turn)(void *data), void *data) {
    struct stream *stream = malloc(sizeof *stream);
    if (!stream) {
        SSL_free(tls);
        return NULL;
    }
    *stream = (struct stream){.fd = -1, .open_handles = 2, .tls = tls, .on_turn = on_turn, .data = data};
    uv_check_init(loop, &stream->soon);
    uv_idle_init(loop, &stream->restless);
    stream->poll.data = stream->soon.data = stream->restless.data = stream;
    return stream;
}

int stream_start(struct stream *stream, int fd) {
    AUTO_CLOSE int owned = fd;
    errno =
        stream->tls && !attach_tls(stream, fd) ? ENOMEM : -uv_poll_init(stream->soon.loop, &stream->poll, fd);
    if (errno) return -1;
    stream->open_handles++;
    stream->fd = take_fd(&owned);
    tune(fd);
    stream_wake(stream);
    return 0;
}

static void on_closed(uv_handle_t *handle) {
    struct stream *stream = handle->data;
    if (--stream->open_handles) return;
    SSL_free(stream->tls);
    buffer_free(&stream->input);
    buffer_free(&stream->output);
    buffer_free(&stream->encrypted);
    free(stream);
}

void stream_close(struct stream **stream) {
    struct stream *closing = TAKE(*stream);
    if (!closing) return;
    if (closing->fd >= 0) uv_close((uv_handle_t *)&closing->poll, on_closed);
    uv_close((uv_handle_t *)&closing->soon, on_closed);
    uv_close((uv_handle_t *)&closing->restless, on_closed);
    close_fd(&closing->fd);
}
