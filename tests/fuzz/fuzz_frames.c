/* Fuzzes all that reads a link's bytes: frames, the wire, and both ends of a lane.
 *
 * An input is a link's bytes. No mutation could find a checksum, so the input is also tried with right
 * ones put in. */
#include "protocol/base/cleanup.h"
#include "protocol/lane.h"
#include "protocol/record.h"
#include "protocol/wire.h"
#include <assert.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct codec codec;
static struct error err;

struct ends {
    struct sender sender;
    struct receiver receiver;
    uint64_t consumed_bytes;
};

static void close_ends(struct ends *ends) {
    ring_free(&ends->sender.ring);
    ring_free(&ends->receiver.ring);
}

static void drive_receiver(struct ends *ends, const struct message *message) {
    struct receiver *receiver = &ends->receiver;
    struct message credit;
    if (message->type == MSG_DETACH) receiver->allows_gaps = true;
    if (message->type == MSG_DATA || message->type == MSG_GAP || message->type == MSG_END)
        receiver_accept(receiver, message, &err);
    if (message->type == MSG_PING) {
        size_t len = MIN(message->stream, receiver->ring.len);
        ring_consume(&receiver->ring, len);
        ends->consumed_bytes += len;
    }
    if (receiver_next(receiver, &credit)) assert(credit.flow.offset <= receiver->received);
    assert(receiver->ring.len <= receiver->ring.capacity);
    assert(receiver->received == ends->consumed_bytes + receiver->ring.len + receiver->dropped_bytes);
}

static void drive_sender(struct sender *sender, const struct message *message) {
    struct bytes bytes = message->type == MSG_DATA ? message->flow.bytes : (struct bytes){0};
    ring_append(&sender->ring, bytes.data, MIN(bytes.len, ring_room(&sender->ring)));
    if (message->type == MSG_CREDIT) sender_credit(sender, message->flow.offset, &err);
    if (message->type == MSG_ATTACH) sender_rewind(sender, message->attach.stdout_offset, &err);
    if (message->type == MSG_DETACH) sender_drop(sender, sender->ring.len / 2);
    sender->closed |= message->type == MSG_END;

    for (struct message next; sender_next(sender, &next);) {
        uint64_t end = next.flow.offset + next.flow.bytes.len;
        assert(next.flow.offset >= sender->start && end <= sender->start + sender->ring.len);
        if (next.type == MSG_DATA)
            assert(next.flow.bytes.len && end <= sender->credited + sender->ring.capacity);
    }
}

/* Returns how many messages came before the end or a violation. */
static size_t receive(struct bytes link, size_t piece_bytes) {
    struct ring ring = {.capacity = WINDOW_MIN_BYTES};
    AUTO(close_ends) struct ends ends = {.sender.ring = ring, .receiver.ring = ring};
    AUTO(wire_reset) struct wire wire = {.codec = &codec};
    size_t count = 0;
    int got = 0;
    for (size_t at = 0; at < link.len && got == 0; at += piece_bytes) {
        buffer_append(&wire.in, link.data + at, MIN(piece_bytes, link.len - at));
        for (struct message message; (got = wire_receive(&wire, &message, &err)) > 0; count++) {
            assert(message.type < MSG_COUNT);
            if (message.type == MSG_DATA) assert(message.flow.bytes.len - 1 < DATA_MAX_BYTES);
            drive_receiver(&ends, &message);
            drive_sender(&ends.sender, &message);
        }
    }
    return count;
}

static void put_checksum_right(struct flow *flow) {
    static uint8_t unpacked[DATA_MAX_BYTES];
    struct bytes plain = flow->bytes;
    /* Only the current format's magic number begins so, and the old formats' decoders are not under test. */
    if (flow->unpacked_len && plain.len && plain.data[0] == 0x28) {
        size_t len = ZSTD_decompress(unpacked, sizeof unpacked, plain.data, plain.len);
        if (!ZSTD_isError(len)) plain = (struct bytes){unpacked, len};
    }
    flow->checksum = XXH64(plain.data, plain.len, flow->offset);
}

/* Writes again each frame that can be read, and returns how many there were. */
static size_t rewrite(struct bytes input, const struct vocabulary *vocabulary, struct buffer *out) {
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    AUTO(buffer_free) struct buffer in = {0};
    buffer_append(&in, input.data, input.len);
    union {
        struct message message;
        struct record record;
    } frame;
    size_t count = 0;
    while (frame_read(&reader, &in, vocabulary, &frame, &err) > 0) {
        if (vocabulary == &message_vocabulary && frame.message.type == MSG_DATA)
            put_checksum_right(&frame.message.flow);
        count += frame_write(out, vocabulary, &frame, &err) == 0;
    }
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
    struct bytes input = {data, len};
    size_t at_once = receive(input, len), in_pieces = receive(input, 1 + len % 7);
    assert(at_once == in_pieces);

    const struct vocabulary *vocabularies[] = {&message_vocabulary, &record_vocabulary};
    for (size_t i = 0; i < COUNT_OF(vocabularies); i++) {
        AUTO(buffer_free) struct buffer once = {0};
        AUTO(buffer_free) struct buffer twice = {0};
        size_t written = rewrite(input, vocabularies[i], &once);
        size_t read_back = rewrite(buffer_bytes(&once), vocabularies[i], &twice);
        assert(read_back == written && twice.len == once.len);
        assert(once.len == 0 || memcmp(once.memory, twice.memory, once.len) == 0);
        if (vocabularies[i] == &message_vocabulary) receive(buffer_bytes(&once), once.len);
    }
    return 0;
}
