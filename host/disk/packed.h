/* A file at rest: its pages that are not all zeros, in chunks that are checksummed and may be compressed.
 * docs/snapshots.md gives the format. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>
#include <stdint.h>

/* Asked between the pieces of a long task; ends the task by failing. */
typedef int carry_on_cb(struct error *err);

struct packing {
    uint64_t seed; /* of the checksums, so that a file out of another snapshot fails them */
    bool compress; /* for writing; reading takes both */
    carry_on_cb *carry_on;
};

int packed_write(int from, int to, const struct packing *packing, struct error *err);

/* `to` holds only zeros. If it has a length, that must be the right one; if not, it is given it. Damage is
 * EBADMSG. */
int packed_read(int from, int to, const struct packing *packing, struct error *err);
