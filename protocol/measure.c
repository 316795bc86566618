#include "protocol/measure.h"

#include "protocol/frame.h"

/* What follows a tag byte: a big-endian count, then bytes or values in proportion to it. */
struct layout {
    uint8_t count_bytes; /* the width of the count */
    uint8_t fixed_bytes;
    uint8_t bytes_each;
    uint8_t values_each;
};

/* clang-format off */
static const struct layout layouts[256] = {
    [0x80 ... 0x8f] = {0, 0, 0, 2}, [0x90 ... 0x9f] = {0, 0, 0, 1}, [0xa0 ... 0xbf] = {0, 0, 1, 0}, /* fix */
    [0xc4] = {1, 0, 1, 0}, [0xc5] = {2, 0, 1, 0}, [0xc6] = {4, 0, 1, 0},                        /* bin */
    [0xc7] = {1, 1, 1, 0}, [0xc8] = {2, 1, 1, 0}, [0xc9] = {4, 1, 1, 0},                        /* ext */
    [0xca] = {0, 4, 0, 0}, [0xcb] = {0, 8, 0, 0},                                               /* float */
    [0xcc] = {0, 1, 0, 0}, [0xcd] = {0, 2, 0, 0}, [0xce] = {0, 4, 0, 0}, [0xcf] = {0, 8, 0, 0}, /* uint */
    [0xd0] = {0, 1, 0, 0}, [0xd1] = {0, 2, 0, 0}, [0xd2] = {0, 4, 0, 0}, [0xd3] = {0, 8, 0, 0}, /* int */
    [0xd4] = {0, 2, 0, 0}, [0xd5] = {0, 3, 0, 0}, [0xd6] = {0, 5, 0, 0}, [0xd7] = {0, 9, 0, 0},
    [0xd8] = {0, 17, 0, 0},                                                                     /* fixext */
    [0xd9] = {1, 0, 1, 0}, [0xda] = {2, 0, 1, 0}, [0xdb] = {4, 0, 1, 0},                        /* str */
    [0xdc] = {2, 0, 0, 1}, [0xdd] = {4, 0, 0, 1},                                               /* array */
    [0xde] = {2, 0, 0, 2}, [0xdf] = {4, 0, 0, 2},                                               /* map */
};
/* clang-format on */

/* Steps over one value's own bytes. Returns how many values it contains, or -1 if it is cut short. */
static int64_t step_over(struct bytes *rest) {
    if (rest->len == 0) return -1;
    uint8_t tag = rest->data[0];
    struct layout layout = layouts[tag];
    if (rest->len <= layout.count_bytes) return -1;

    uint64_t count = layout.count_bytes ? 0 : tag & (layout.bytes_each ? 0x1f : 0x0f);
    for (size_t i = 1; i <= layout.count_bytes; i++) count = count << 8 | rest->data[i];
    uint64_t len = 1U + layout.count_bytes + layout.fixed_bytes + count * layout.bytes_each;
    if (len > rest->len) return -1;
    *rest = (struct bytes){rest->data + len, rest->len - len};
    return (int64_t)(count * layout.values_each);
}

int measure_value(struct bytes value, struct error *err) {
    uint64_t owed[FRAME_MAX_DEPTH + 1] = {1}; /* values still to come at each depth */
    uint64_t total = 1;
    for (int depth = 0; depth >= 0;) {
        if (owed[depth] == 0) {
            depth--;
            continue;
        }
        owed[depth]--;
        int64_t inside = step_over(&value);
        if (inside < 0) return error_set(err, EPROTO, "a frame ends in the middle of a value");
        if (inside == 0) continue;
        total += (uint64_t)inside;
        if (total > FRAME_MAX_VALUES)
            return error_set(err, E2BIG, "a frame has more than %llu values", FRAME_MAX_VALUES);
        if (depth == FRAME_MAX_DEPTH)
            return error_set(err, EPROTO, "a frame is nested more than %d deep", FRAME_MAX_DEPTH);
        owed[++depth] = (uint64_t)inside;
    }
    return value.len ? error_set(err, EPROTO, "a frame has bytes after its value") : 0;
}
