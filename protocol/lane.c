#include "protocol/lane.h"

/* Far beyond any real flow, and far enough from 2^64 that sums of offsets cannot wrap. */
#define OFFSET_MAX (1ULL << 62)
/* Most of a window may be waiting to be confirmed, and credit must flow within the rest. */
#define CONFIRMED_STEP_BYTES (64 * KIB)

static bool emit(struct message *message, enum message_type type, struct flow flow) {
    message->type = type;
    message->flow = flow;
    return true;
}

static uint64_t sender_total(const struct sender *sender) {
    return sender->start + sender->ring.len;
}

bool sender_next(struct sender *sender, struct message *message) {
    struct flow flow = {.lane = sender->lane, .offset = MAX(sender->sent, sender->start)};
    if (sender->sent < sender->start) {
        sender->sent = sender->start;
        return emit(message, MSG_GAP, flow);
    }
    uint64_t limit = sender->credited + sender->ring.capacity;
    if (sender->sent < MIN(limit, sender_total(sender))) {
        flow.bytes = ring_peek(&sender->ring, sender->sent - sender->start);
        flow.bytes.len = MIN(flow.bytes.len, MIN(limit - sender->sent, DATA_MAX_BYTES));
        sender->sent += flow.bytes.len;
        return emit(message, MSG_DATA, flow);
    }
    if (!sender->closed || sender->end_sent || sender->sent < sender_total(sender)) return false;
    sender->end_sent = true;
    return emit(message, MSG_END, flow);
}

void sender_drop(struct sender *sender, size_t len) {
    ring_consume(&sender->ring, len);
    sender->start += len;
}

int sender_credit(struct sender *sender, uint64_t offset, struct error *err) {
    if (offset > sender_total(sender)) return error_set(err, EPROTO, "credit for bytes that were never sent");
    if (offset > sender->start) sender_drop(sender, offset - sender->start);
    sender->credited = MAX(sender->credited, offset);
    sender->sent = MAX(sender->sent, offset);
    return 0;
}

int sender_rewind(struct sender *sender, uint64_t offset, struct error *err) {
    if (offset > sender_total(sender)) return error_set(err, EPROTO, "attach beyond the end of the output");
    sender->sent = offset;
    sender->end_sent = false;
    return 0;
}

static int accept_data(struct receiver *receiver, const struct flow *data, struct error *err) {
    if (data->offset > receiver->received) return error_set(err, EPROTO, "data skips some bytes");
    uint64_t repeated = receiver->received - data->offset;
    if (repeated >= data->bytes.len) return 0;

    size_t fresh = data->bytes.len - repeated;
    if (receiver->ended) return error_set(err, EPROTO, "data after the end");
    if (receiver->received + fresh > receiver->credited + receiver->ring.capacity)
        return error_set(err, EPROTO, "data beyond its credit");

    struct bytes bytes = {data->bytes.data + repeated, fresh};
    size_t passed = receiver->bypass && receiver->ring.len == 0 ? receiver->bypass(receiver, bytes) : 0;
    receiver->received += passed;
    if (ring_append(&receiver->ring, bytes.data + passed, fresh - passed) < 0) return error_no_memory(err);
    receiver->received += fresh - passed;
    return 0;
}

static int accept_gap(struct receiver *receiver, uint64_t offset, struct error *err) {
    if (offset <= receiver->received) return 0;
    if (!receiver->allows_gaps || receiver->ended || offset > OFFSET_MAX)
        return error_set(err, EPROTO, "bytes were dropped from a flow that has a reader");
    receiver->dropped_bytes += offset - receiver->received;
    receiver->received = receiver->confirmed = offset; /* the sender has nothing earlier to keep */
    return 0;
}

int receiver_accept(struct receiver *receiver, const struct message *message, struct error *err) {
    if (message->type == MSG_DATA) return accept_data(receiver, &message->flow, err);
    if (message->type == MSG_GAP) return accept_gap(receiver, message->flow.offset, err);
    if (message->flow.offset != receiver->received)
        return error_set(err, EPROTO, "an end at the wrong offset");
    receiver->ended = true;
    return 0;
}

bool receiver_next(struct receiver *receiver, struct message *message) {
    uint64_t consumed = receiver->received - receiver->ring.len;
    uint64_t step = receiver->ring.capacity / 4;
    if (receiver->needs_confirming) {
        consumed = MIN(consumed, MAX(receiver->confirmed, receiver->credited));
        step = MIN(step, CONFIRMED_STEP_BYTES);
    }
    bool due = consumed - receiver->credited >= step;
    if (receiver->ended || !(due || receiver->owes_credit)) return false;
    receiver->credited = consumed;
    receiver->owes_credit = false;
    return emit(message, MSG_CREDIT, (struct flow){.lane = receiver->lane, .offset = consumed});
}
