#include "host/egress/ferry.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <inttypes.h>
#include <sys/socket.h>

#define PIECE_BYTES (256 * KIB)

static bool is_closed(const struct ferry_side *side) {
    return send(side->watch->fd, "", 0, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && errno != EAGAIN;
}

static bool wants_bytes(const struct ferry_side *from, const struct ferry_side *to) {
    return !from->has_ended && !from->passed && !to->is_deaf;
}

static int charge(struct allowance *allowance, size_t len, struct error *err) {
    if (!allowance) return 0;
    allowance->used_bytes += len;
    if (!allowance->max_bytes || allowance->used_bytes <= allowance->max_bytes) return 0;
    error_format(err, EDQUOT, "the sandbox has used up its %" PRIu64 " bytes of traffic",
                 allowance->max_bytes);
    return error_remedy(err, "raise the limit");
}

static int receive(struct ferry *ferry, struct ferry_side *from, struct error *err) {
    bool is_guest = from == &ferry->guest;
    const struct allowance *allowance = ferry->allowance;
    uint64_t left = allowance && allowance->max_bytes > allowance->used_bytes
                        ? allowance->max_bytes - allowance->used_bytes
                        : PIECE_BYTES;
    ssize_t len = buffer_read(&from->held, from->watch->fd, MIN(left, PIECE_BYTES));
    if (len < 0 && errno == EAGAIN) return 0;
    if (len <= 0) {
        bool is_tunnel = is_guest || ferry->is_between_guests;
        from->has_ended = true;
        from->was_reset = len < 0 || (is_tunnel && !from->is_shut && is_closed(from));
        return 0;
    }
    from->passed = from->held.len;
    if (is_guest && ferry->screen &&
        screen_check(ferry->screen, buffer_bytes(&from->held), &from->passed, err) < 0)
        return -1;
    return charge(ferry->allowance, (size_t)len, err);
}

static int move(struct ferry *ferry, struct ferry_side *from, struct ferry_side *to, struct error *err) {
    if (wants_bytes(from, to) && receive(ferry, from, err) < 0) return -1;
    if (from->passed && !to->is_deaf) {
        ssize_t sent =
            send(to->watch->fd, buffer_bytes(&from->held).data, from->passed, MSG_NOSIGNAL | MSG_DONTWAIT);
        to->is_deaf = sent < 0 && errno != EAGAIN;
        size_t len = (size_t)MAX(sent, 0);
        buffer_consume(&from->held, len);
        from->passed -= len;
        from->bytes += len;
    }
    if (from->held.len == 0) buffer_free(&from->held);
    if (from->has_ended && !from->was_reset && !to->is_shut) {
        shutdown(to->watch->fd, SHUT_WR);
        to->is_shut = true;
    }
    return 0;
}

/* A side that takes no more is still read to its end, which often holds its reason. */
static bool is_over(const struct ferry_side *side, const struct ferry_side *other) {
    return side->has_ended && (side->was_reset || side->is_deaf || other->has_ended);
}

static void await(const struct ferry_side *side, const struct ferry_side *other) {
    /* Urgent data never comes after the end. Asking for it keeps a hang-up in sight. */
    watch_for(side->watch, (wants_bytes(side, other) ? UV_READABLE : 0) |
                               (other->passed && !side->is_deaf ? UV_WRITABLE : 0) |
                               (side->has_ended ? UV_PRIORITIZED : 0));
}

void ferry_turn(struct ferry *ferry) {
    struct ferry_side *guest = &ferry->guest, *far = &ferry->far;
    struct error err;
    if (move(ferry, guest, far, &err) < 0 || move(ferry, far, guest, &err) < 0) {
        ferry->on_end(ferry, &err);
        return;
    }
    if (guest->has_ended && !guest->is_shut) guest->is_deaf |= is_closed(guest);
    if (far->has_ended && !far->is_shut) far->is_deaf |= is_closed(far);
    if (is_over(guest, far) || is_over(far, guest) || (guest->is_deaf && far->is_deaf)) {
        ferry->on_end(ferry, NULL);
        return;
    }
    await(guest, far);
    await(far, guest);
}

static void on_ready(void *data) {
    ferry_turn(data);
}

int ferry_start(struct ferry *ferry, uv_loop_t *loop, int guest_fd, int far_fd, struct error *err) {
    ferry->guest.watch = watch_open(loop, guest_fd, on_ready, ferry);
    ferry->far.watch = watch_open(loop, far_fd, on_ready, ferry);
    return ferry->guest.watch && ferry->far.watch ? 0 : error_errno(err, "watch a connection");
}

void ferry_close(struct ferry *ferry) {
    if (ferry->far.watch && !ferry->far.is_shut)
        setsockopt(ferry->far.watch->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
    watch_close(&ferry->guest.watch);
    watch_close(&ferry->far.watch);
    buffer_free(&ferry->guest.held);
    buffer_free(&ferry->far.held);
    screen_free(TAKE(ferry->screen));
}
