#include "host/notary/tunnel.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <sys/socket.h>

#define HANDSHAKE_MS 30000
#define ROUNDS_A_TURN 8
#define TLS_HANDSHAKE_RECORD 0x16

/* ---- What is spoken ---- */

static void begin_tls(struct tunnel *tunnel, uint64_t now_ms) {
    tunnel->guest.tls = session_with_guest(tunnel->sessions, tunnel->guest.fd, &tunnel->place);
    tunnel->server.tls = session_with_server(tunnel->sessions, tunnel->server.fd, &tunnel->place);
    tunnel->deadline_ms = now_ms + HANDSHAKE_MS;
    if (tunnel->guest.tls && tunnel->server.tls) return;
    side_close(&tunnel->guest);
    side_close(&tunnel->server);
}

static bool looks_like_http(const char *opening) {
    size_t method_len = strspn(opening, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
    return method_len && text_starts_with(opening + method_len, " /");
}

/* A host that is bound on all its ports may serve SSH or a database too. Those pass untouched, as nothing
 * would be added to them, but not where a server might take them for TLS after all. */
static void begin_plain(struct tunnel *tunnel, const char *opening) {
    struct place *place = &tunnel->place;
    place->is_plain = true;
    tunnel->rewriter.is_raw |=
        !looks_like_http(opening) && place->port != HTTPS_PORT && !terms_apply(tunnel->rewriter.terms, place);
}

static void recognise(struct tunnel *tunnel, uint64_t now_ms) {
    char opening[32] = "";
    if (recv(tunnel->guest.fd, opening, sizeof opening - 1, MSG_PEEK) < 0 && errno == EAGAIN) return;
    tunnel->is_recognised = true;
    if (opening[0] == TLS_HANDSHAKE_RECORD && !tunnel->rewriter.is_raw && !tunnel->server.has_ended)
        begin_tls(tunnel, now_ms);
    else
        begin_plain(tunnel, opening);
}

/* ---- Failures, which the guest reads as answers ---- */

static void answer_with_refusal(struct tunnel *tunnel) {
    const struct error *refusal = &tunnel->rewriter.refusal;
    AUTO_FREE char *answer = NULL;
    char body[sizeof *refusal + 16];
    snprintf(body, sizeof body, "kiln: %s%s%s\n", ERROR_WORDS(refusal));
    int len =
        asprintf(&answer,
                 "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                 "Connection: close\r\n\r\n%s",
                 refusal->code, refusal->code == HTTP_STATUS_BAD_GATEWAY ? "Bad Gateway" : "Refused by kiln",
                 strlen(body), body);
    if (len > 0) buffer_append(&tunnel->guest.out, answer, (size_t)len);
}

static bool has_failed_handshake(const struct side *side) {
    return side->tls && side->has_ended && !side->is_shaken;
}

static void blame_server(struct tunnel *tunnel) {
    const struct side *server = &tunnel->server;
    struct error *refusal = &tunnel->rewriter.refusal;
    const char *name = tunnel->place.name;
    if (!has_failed_handshake(server)) {
        error_format(refusal, HTTP_STATUS_BAD_GATEWAY, "%s gave no answer: %s", name,
                     OR_DEFAULT(server->failure, "it closed the connection"));
    } else if (SSL_get_verify_result(server->tls) == X509_V_OK) {
        error_format(refusal, HTTP_STATUS_BAD_GATEWAY, "TLS with %s failed: %s", name, server->failure);
    } else {
        error_format(refusal, HTTP_STATUS_BAD_GATEWAY, "the certificate of %s was refused: %s", name,
                     server->failure);
        error_format_remedy(refusal, "if its authority is a private one, give that to kiln with the secrets");
    }
}

/* A client that has had an answer knows what to do about a connection that has gone stale, so it sees just
 * that. One whose server could not be verified is told why, once it has asked. */
static void on_server_end(struct tunnel *tunnel) {
    struct rewriter *rewriter = &tunnel->rewriter;
    if (!rewriter->has_heard_server && rewriter->answer_phase == ANSWER_AWAITED)
        blame_server(tunnel);
    else if (has_failed_handshake(&tunnel->server) && !tunnel->guest.has_ended)
        return;
    rewriter->is_over = true;
}

/* Returns whether it has only now come to its end. */
static bool conclude(struct tunnel *tunnel) {
    struct rewriter *rewriter = &tunnel->rewriter;
    if (tunnel->server.fd < 0) return false;
    if (tunnel->server.has_ended && !rewriter->is_raw && !rewriter->is_over) on_server_end(tunnel);
    if (!rewriter->is_over) return false;
    if (rewriter->refusal.code && rewriter_may_refuse(rewriter)) answer_with_refusal(tunnel);
    if (rewriter->refusal.code) tunnel->server.failure = NULL;
    side_close(&tunnel->server);
    return true;
}

/* ---- Moving bytes. Each of these returns whether it did anything. ---- */

/* What the guest sends after a refusal is read and dropped, or it would never get to read that. */
static bool move_up(struct tunnel *tunnel) {
    struct side *guest = &tunnel->guest, *server = &tunnel->server;
    bool has_moved = tunnel->is_recognised && tunnel->unread.len == 0 && side_read(guest, &tunnel->unread);
    if (server->out.len < PIECE_BYTES) {
        size_t taken = rewriter_from_guest(&tunnel->rewriter, buffer_bytes(&tunnel->unread));
        buffer_consume(&tunnel->unread, taken);
        has_moved |= taken > 0;
    }
    has_moved |= side_flush(server);
    if (guest->has_ended && tunnel->unread.len == 0) side_shut(server, true);
    return has_moved;
}

static bool move_down(struct tunnel *tunnel) {
    struct side *guest = &tunnel->guest, *server = &tunnel->server;
    bool has_moved = guest->out.len == 0 && side_read(server, &guest->out);
    if (has_moved && guest->out.len) rewriter_from_server(&tunnel->rewriter, buffer_bytes(&guest->out));
    has_moved |= conclude(tunnel);
    has_moved |= side_flush(guest);
    if (server->fd < 0 || (server->has_ended && tunnel->rewriter.is_raw)) side_shut(guest, !server->failure);
    return has_moved;
}

static void watch_handshake(struct tunnel *tunnel, uint64_t now_ms) {
    struct side *server = &tunnel->server;
    if (server->is_shaken || server->has_ended) tunnel->deadline_ms = 0;
    if (tunnel->deadline_ms && now_ms >= tunnel->deadline_ms) side_fail(server, "it did not answer in time");
}

/* A guest that is deaf before the server has ended was not shut by us, and so has gone. */
static bool has_ended(const struct tunnel *tunnel) {
    const struct side *guest = &tunnel->guest, *server = &tunnel->server;
    return guest->is_deaf && (!server->has_ended || (guest->has_ended && server->is_deaf));
}

enum tunnel_state tunnel_advance(struct tunnel *tunnel, uint64_t now_ms) {
    if (!tunnel->is_recognised) recognise(tunnel, now_ms);
    watch_handshake(tunnel, now_ms);
    for (int round = 0; round < ROUNDS_A_TURN; round++) {
        bool has_moved = move_up(tunnel);
        has_moved |= move_down(tunnel);
        if (has_ended(tunnel) || (tunnel->is_abandoned && !has_moved)) return TUNNEL_ENDED;
        if (has_moved) continue;
        struct buffer *buffers[] = {&tunnel->unread, &tunnel->guest.out, &tunnel->server.out};
        for (size_t i = 0; i < COUNT_OF(buffers); i++)
            if (buffers[i]->len == 0) buffer_free(buffers[i]);
        return TUNNEL_WAITING;
    }
    return TUNNEL_BUSY;
}

struct tunnel *tunnel_new(struct sessions *sessions, const struct terms *terms,
                          const struct handover *handover, int guest_fd, int server_fd) {
    AUTO_CLOSE int guest = guest_fd, server = server_fd;
    struct tunnel *tunnel = malloc(sizeof *tunnel);
    if (!tunnel) return NULL;
    *tunnel = (struct tunnel){.sessions = sessions,
                              .place.port = (uint16_t)handover->port,
                              .guest.fd = take_fd(&guest),
                              .server.fd = take_fd(&server)};
    snprintf(tunnel->place.name, sizeof tunnel->place.name, "%s", handover->name);
    rewriter_init(&tunnel->rewriter, terms, &tunnel->place, &tunnel->server.out);
    return tunnel;
}

void tunnel_free(struct tunnel *tunnel) {
    list_remove(&tunnel->in_all);
    list_remove(&tunnel->due);
    side_close(&tunnel->guest);
    side_close(&tunnel->server);
    buffer_free(&tunnel->unread);
    rewriter_free(&tunnel->rewriter);
    free(tunnel);
}
