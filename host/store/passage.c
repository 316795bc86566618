#include "host/store/passage.h"

#define TURN_OF_STDERR 0x80
#define TURN_LENGTH 0x7f

uint64_t passage_position(const struct passage *passage) {
    return passage->strands[0].offset + passage->strands[1].offset;
}

size_t passage_len(const struct passage *passage) {
    return passage->strands[0].bytes.len + passage->strands[1].bytes.len;
}

int passage_add(struct passage *passage, enum kiln_output from, struct bytes bytes) {
    uint8_t *room = buffer_reserve(&passage->turns, bytes.len / TURN_LENGTH + 1);
    if (!room || buffer_append(&passage_strand(passage, from)->bytes, bytes.data, bytes.len) < 0) return -1;

    uint8_t mark = from == KILN_STDERR ? TURN_OF_STDERR : 0;
    size_t left = bytes.len;
    if (passage->turns.len > 0 && (room[-1] & TURN_OF_STDERR) == mark) {
        left += *--room & TURN_LENGTH;
        passage->turns.len--;
    }
    for (; left > 0; left -= MIN(left, TURN_LENGTH), passage->turns.len++)
        *room++ = mark | MIN(left, TURN_LENGTH);
    return 0;
}

/* Spends up to `most` bytes of the turns that lead with that mark, and returns how many. */
static size_t spend_turns(struct passage *passage, uint8_t mark, size_t most) {
    struct bytes turns = buffer_bytes(&passage->turns);
    size_t len = 0, count = 0;
    for (; count < turns.len && (turns.data[count] & TURN_OF_STDERR) == mark; count++) {
        size_t rest = (turns.data[count] & TURN_LENGTH) - passage->spent;
        if (rest > most - len) {
            passage->spent += most - len;
            len = most;
            break;
        }
        len += rest;
        passage->spent = 0;
    }
    buffer_consume(&passage->turns, count);
    return len;
}

bool passage_take(struct passage *passage, size_t most, struct piece_of_output *piece) {
    struct bytes turns = buffer_bytes(&passage->turns);
    if (turns.len == 0) return false;
    uint8_t mark = turns.data[0] & TURN_OF_STDERR;
    enum kiln_output from = mark ? KILN_STDERR : KILN_STDOUT;
    struct strand *strand = passage_strand(passage, from);
    /* Turns that were read from a damaged file may claim more than there is. */
    size_t len = spend_turns(passage, mark, MIN(most, strand->bytes.len));
    *piece = (struct piece_of_output){from, strand->offset, {buffer_bytes(&strand->bytes).data, len}};
    buffer_consume(&strand->bytes, len);
    strand->offset += len;
    return len > 0;
}

void passage_drop(struct passage *passage, uint64_t len) {
    struct piece_of_output piece;
    while (len > 0 && passage_take(passage, len, &piece)) len -= piece.bytes.len;
}

struct passage passage_move(struct passage *passage) {
    struct passage moved = *passage;
    *passage = (struct passage){0};
    for (int i = 0; i < STRANDS; i++) passage->strands[i].offset = strand_end(&moved.strands[i]);
    return moved;
}

void passage_clear(struct passage *passage) {
    struct passage moved = passage_move(passage);
    for (int i = 0; i < STRANDS; i++) buffer_free(&moved.strands[i].bytes);
    buffer_free(&moved.turns);
}
