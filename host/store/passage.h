/* An unbroken stretch of a job's output. Each output's bytes lie together, and a byte for each turn says in
 * what order they came, so that even single bytes in alternation take only twice their room. */
#pragma once

#include "host/store/audit.h"

#define STRANDS 2

/* A zeroed passage is empty. Taking from a shallow copy leaves the original as it is. */
struct passage {
    struct strand {
        uint64_t offset; /* of its first byte */
        struct buffer bytes;
    } strands[STRANDS];  /* stdout, stderr */
    struct buffer turns; /* each a length below 128, with 128 added for stderr */
    size_t spent;        /* of the first turn */
};

static inline struct strand *passage_strand(struct passage *passage, enum kiln_output output) {
    return &passage->strands[output == KILN_STDERR];
}

static inline uint64_t strand_end(const struct strand *strand) {
    return strand->offset + strand->bytes.len;
}

/* How many bytes of both outputs came before it, and how many it holds. */
uint64_t passage_position(const struct passage *passage);
size_t passage_len(const struct passage *passage);

/* Returns -1, and adds nothing, when out of memory. */
int passage_add(struct passage *passage, enum kiln_output from, struct bytes bytes);
/* Takes up to `most` bytes of one output off the front; false if there are none. They stay readable until the
 * next add. */
bool passage_take(struct passage *passage, size_t most, struct piece_of_output *piece);
void passage_drop(struct passage *passage, uint64_t len);
/* Leaves it empty, and at what was its end. */
void passage_clear(struct passage *passage);
/* Returns what it held, and leaves it as passage_clear does. */
struct passage passage_move(struct passage *passage);
