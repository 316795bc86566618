/* Buffers that lie in pieces in guest RAM, used without regard to where the guest split them. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

/* As many as QEMU's vsock rings have descriptors. */
enum { CHAIN_MAX_PIECES = 128 };

/* A descriptor chain after checking. The guest can still change the bytes, but not where they lie. */
struct chain {
    uint16_t head;
    int count;
    size_t len;
    struct iovec pieces[CHAIN_MAX_PIECES];
};

/* Parts of several chains, for one readv or writev. */
struct gather {
    int count;
    size_t len;
    struct iovec pieces[IOV_MAX];
};

/* These copy from and to the start of a chain, which must be long enough. */
void chain_read(const struct chain *chain, void *out, size_t len);
void chain_write(const struct chain *chain, const void *data, size_t len);

static inline void gather_clear(struct gather *gather) {
    gather->count = 0;
    gather->len = 0;
}

/* Whether any one chain would still fit. */
static inline bool gather_has_room(const struct gather *gather) {
    return gather->count <= IOV_MAX - CHAIN_MAX_PIECES;
}

/* Adds up to `most` bytes of a chain, after its first `skip`. There must be room. */
void gather_add(struct gather *gather, const struct chain *chain, size_t skip, size_t most);
