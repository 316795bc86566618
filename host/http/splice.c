#include "host/http/splice.h"

/* One read at a time is on its way, which bounds the memory. */
static void carry(struct stream *from, struct stream *to) {
    stream_send(to);
    if (stream_backlog(to)) return;
    struct bytes bytes = buffer_bytes(&from->input);
    stream_write(to, bytes.data, bytes.len);
    buffer_consume(&from->input, bytes.len);
    if (from->has_ended) (from->failure.code ? stream_end_with_reset : stream_end)(to);
    stream_send(to);
}

/* A peer that takes no more may still have last words, so each way ends by itself. */
static bool is_over(const struct stream *from, const struct stream *to) {
    return to->failure.code || (from->has_ended && !from->input.len && !stream_backlog(to));
}

bool splice_turn(struct stream *one, struct stream *other) {
    carry(one, other);
    carry(other, one);
    stream_wait(one, !one->input.len);
    stream_wait(other, !other->input.len);
    return !is_over(one, other) || !is_over(other, one);
}
