/* Stands between a framed tunnel and a socket that behaves as a plain one does: each direction ends by a
 * shutdown, and a side that closes before both have ended has reset the connection. */
#include "host/broker/network/state.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/pieces.h"
#include <sys/socket.h>

#define PIECE_BYTES (128 * KIB)

/* A socket, and what has been read from it for the other. */
struct side {
    struct watch *watch;
    struct buffer read;
    bool has_ended, has_closed;
};

struct framing {
    struct list node;
    struct network *network;
    struct side guest, plain;
    struct piece_reader reader;
    bool passed_end_on;
};

static void framing_free(struct framing *framing) {
    framing->network->framing_count--;
    list_remove(&framing->node);
    watch_close(&framing->guest.watch);
    watch_close(&framing->plain.watch);
    buffer_free(&framing->guest.read);
    buffer_free(&framing->plain.read);
    free(framing);
}

/* Urgent data counts as a close, or it would wake the loop for ever. */
static bool is_closed(const struct side *side) {
    return (send(side->watch->fd, "", 0, MSG_NOSIGNAL) < 0 && errno != EAGAIN) ||
           recv(side->watch->fd, &(char){0}, 1, MSG_OOB) > 0;
}

static bool wants_more(const struct side *side) {
    return !side->has_ended && !side->has_closed && side->read.len == 0;
}

static void read_guest(struct framing *framing) {
    struct side *guest = &framing->guest;
    ssize_t len = buffer_read(&guest->read, guest->watch->fd, PIECE_BYTES);
    guest->has_closed = len == 0 || (len < 0 && errno != EAGAIN);
    if (len > 0)
        guest->read.len =
            pieces_join(&framing->reader, (uint8_t *)buffer_bytes(&guest->read).data, (size_t)len);
    guest->has_ended = framing->reader.has_ended;
}

static void read_plain(struct framing *framing) {
    struct side *plain = &framing->plain;
    uint8_t *head = buffer_reserve(&plain->read, PIECE_HEAD_BYTES + PIECE_BYTES);
    ssize_t len = head ? recv(plain->watch->fd, head + PIECE_HEAD_BYTES, PIECE_BYTES, 0) : -1;
    plain->has_closed = len < 0 ? errno != EAGAIN : len == 0 && !framing->passed_end_on && is_closed(plain);
    if (len < 0 || plain->has_closed) return;
    plain->has_ended = len == 0;
    piece_write_head(head, (size_t)len);
    plain->read.len = PIECE_HEAD_BYTES + (size_t)len;
}

/* What a side that has gone will never take is dropped. Its own last bytes may still be unread. */
static void pass_on(struct side *from, const struct side *to) {
    if (buffer_send(&from->read, to->watch->fd) < 0 || from->read.len == 0) buffer_free(&from->read);
}

static bool has_passed_all(const struct side *side) {
    return side->has_ended && side->read.len == 0;
}

static bool is_over(const struct side *side) {
    return side->read.len == 0 && (side->has_closed || (side->has_ended && is_closed(side)));
}

/* A hang-up is reported with any event that is watched for, and this one is the rarest. */
static void watch_side(struct side *side, const struct side *other) {
    watch_for(side->watch, (wants_more(side) ? UV_READABLE : 0) | (other->read.len ? UV_WRITABLE : 0) |
                               (has_passed_all(side) ? UV_PRIORITIZED : 0));
}

static void on_ready(void *data) {
    struct framing *framing = data;
    struct side *guest = &framing->guest, *plain = &framing->plain;
    if (wants_more(guest)) read_guest(framing);
    pass_on(guest, plain);
    if (guest->has_ended && guest->read.len == 0 && !framing->passed_end_on) {
        shutdown(plain->watch->fd, SHUT_WR);
        framing->passed_end_on = true;
    }
    if (wants_more(plain)) read_plain(framing);
    pass_on(plain, guest);
    if (is_over(guest) || is_over(plain) || (has_passed_all(guest) && has_passed_all(plain))) {
        framing_free(framing);
        return;
    }
    watch_side(guest, plain);
    watch_side(plain, guest);
}

int framing_start(struct network *network, int fd, struct error *err) {
    AUTO_CLOSE int guests_end = fd;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "make a socket");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    struct framing *framing = calloc(1, sizeof *framing);
    if (!framing) return error_no_memory(err);
    framing->network = network;
    network->framing_count++;
    list_append(&network->framings, &framing->node);
    uv_loop_t *loop = network->sandbox->broker->loop;
    framing->guest.watch = watch_open(loop, take_fd(&guests_end), on_ready, framing);
    framing->plain.watch = watch_open(loop, take_fd(&ours), on_ready, framing);
    if (framing->guest.watch && framing->plain.watch) return take_fd(&theirs);
    framing_free(framing);
    return error_no_memory(err);
}

void framings_free(struct network *network) {
    LIST_EACH (struct framing, framing, &network->framings, node) framing_free(framing);
}
