#include "host/notary/side.h"

#include "protocol/base/cleanup.h"
#include <openssl/err.h>
#include <sys/socket.h>

#define BLOCKED (-1)

void side_fail(struct side *side, const char *why) {
    side->failure = OR_DEFAULT(side->failure, why);
    side->has_ended = side->is_deaf = true;
}

/* The earliest of OpenSSL's errors is the cause. */
static const char *explain(const SSL *tls, int verdict) {
    long verified = SSL_get_verify_result(tls);
    if (verified != X509_V_OK) return X509_verify_cert_error_string(verified);
    if (verdict == SSL_ERROR_SYSCALL && errno) return strerrordesc_np(errno);
    return OR_DEFAULT(ERR_reason_error_string(ERR_peek_error()), "the connection was closed");
}

/* Takes what SSL_read or SSL_write returned. Returns a count, BLOCKED, or 0 for that direction's end. */
static ssize_t tls_outcome(struct side *side, int result) {
    int verdict = SSL_get_error(side->tls, result);
    side->is_shaken |= SSL_is_init_finished(side->tls);
    if (result > 0) return result;
    if (verdict == SSL_ERROR_WANT_READ || verdict == SSL_ERROR_WANT_WRITE) return BLOCKED;
    if (verdict == SSL_ERROR_ZERO_RETURN && side->is_shaken) return 0;
    side->failure = OR_DEFAULT(side->failure, explain(side->tls, verdict));
    if (!side->is_shaken) side_fail(side, side->failure);
    return 0;
}

static ssize_t plain_outcome(struct side *side, ssize_t result) {
    if (result >= 0 || errno == EAGAIN) return result;
    side->failure = OR_DEFAULT(side->failure, strerrordesc_np(errno));
    return 0;
}

static void clear_errors(void) {
    ERR_clear_error();
    errno = 0;
}

bool side_read(struct side *side, struct buffer *into) {
    static uint8_t piece[PIECE_BYTES]; /* so that an idle connection needs no buffer */
    size_t len = 0;
    if (side->has_ended) return false;
    while (len < sizeof piece && !side->has_ended) {
        clear_errors();
        ssize_t got = side->tls
                          ? tls_outcome(side, SSL_read(side->tls, piece + len, (int)(sizeof piece - len)))
                          : plain_outcome(side, read(side->fd, piece + len, sizeof piece - len));
        if (got == BLOCKED) break;
        side->has_ended = got == 0;
        len += (size_t)got;
    }
    if (buffer_append(into, piece, len) < 0) side_fail(side, "out of memory");
    return len || side->has_ended;
}

/* A server that has stopped listening may still have answered, so a failure here does not end the reading. */
bool side_flush(struct side *side) {
    size_t before = side->out.len;
    while (side->out.len && !side->is_deaf) {
        struct bytes bytes = buffer_bytes(&side->out);
        clear_errors();
        ssize_t sent = side->tls ? tls_outcome(side, SSL_write(side->tls, bytes.data, (int)bytes.len))
                                 : plain_outcome(side, write(side->fd, bytes.data, bytes.len));
        if (sent == BLOCKED) break;
        side->is_deaf = sent == 0;
        buffer_consume(&side->out, (size_t)sent);
    }
    if (side->is_deaf) buffer_free(&side->out);
    return side->out.len < before;
}

void side_shut(struct side *side, bool with_farewell) {
    if (side->is_deaf || side->out.len) return;
    clear_errors();
    bool says_farewell = with_farewell && side->is_shaken && !side->failure;
    if (says_farewell && SSL_shutdown(side->tls) < 0 && SSL_want_write(side->tls)) return;
    shutdown(side->fd, SHUT_WR);
    side->is_deaf = true;
}

void side_close(struct side *side) {
    SSL_free(TAKE(side->tls));
    close_fd(&side->fd);
    buffer_free(&side->out);
    side->has_ended = side->is_deaf = true;
}
