/* The two ends of a lane: a one-way flow of numbered bytes with its own credit and its own end.
 *
 * The sender keeps bytes until the receiver has credited them, so after a lost link it starts again from
 * an earlier offset and the receiver skips what it has. Each end's ring is one window in size. */
#pragma once

#include "protocol/base/ring.h"
#include "protocol/message.h"

struct sender {
    enum lane lane;
    struct ring ring; /* the owner appends to this... */
    bool closed;      /* ...and sets this after the last byte */
    uint64_t start;   /* the offset of the ring's first byte */
    uint64_t sent, credited;
    bool end_sent;
};

/* Fills in the type and body of the next data, gap or end message, if one may be sent. */
bool sender_next(struct sender *sender, struct message *message);
int sender_credit(struct sender *sender, uint64_t offset, struct error *err);
/* Goes back to an offset, for a new link or a new reader. */
int sender_rewind(struct sender *sender, uint64_t offset, struct error *err);
/* Gives up the oldest bytes, credited or not. */
void sender_drop(struct sender *sender, size_t len);

struct receiver {
    enum lane lane;
    struct ring ring; /* the owner consumes from this */
    /* If set, it is offered the bytes that would be first in the ring, and returns how many it consumed. */
    size_t (*bypass)(struct receiver *receiver, struct bytes bytes);
    bool allows_gaps;
    bool owes_credit; /* set this on a new link: the last credit may have been lost */
    bool ended;
    uint64_t received, credited;
    /* With this set, credit goes no further than `confirmed`, so the sender keeps the bytes from there on. */
    bool needs_confirming;
    uint64_t confirmed;
    uint64_t dropped_bytes;
};

/* Takes a data, gap or end message. */
int receiver_accept(struct receiver *receiver, const struct message *message, struct error *err);
/* Fills in the type and body of a credit message, if one is due. */
bool receiver_next(struct receiver *receiver, struct message *message);

static inline bool receiver_is_drained(const struct receiver *receiver) {
    return receiver->ended && receiver->ring.len == 0;
}
