/* Copies and slices buffers that lie in pieces. */
#include "host/vsock/chain.h"

#include "protocol/base/macros.h"
#include <stdatomic.h>
#include <string.h>

void chain_read(const struct chain *chain, void *out, size_t len) {
    const struct iovec *piece = chain->pieces;
    for (size_t done = 0; done < len; done += piece++->iov_len)
        memcpy((uint8_t *)out + done, piece->iov_base, MIN(piece->iov_len, len - done));
    /* The caller checks the copy, so the compiler must not go back to the original for it. */
    atomic_signal_fence(memory_order_seq_cst);
}

void chain_write(const struct chain *chain, const void *data, size_t len) {
    const struct iovec *piece = chain->pieces;
    for (size_t done = 0; done < len; done += piece++->iov_len)
        memcpy(piece->iov_base, (const uint8_t *)data + done, MIN(piece->iov_len, len - done));
}

void gather_add(struct gather *gather, const struct chain *chain, size_t skip, size_t most) {
    for (const struct iovec *piece = chain->pieces; piece < chain->pieces + chain->count && most; piece++) {
        size_t skipped = MIN(skip, piece->iov_len);
        size_t len = MIN(most, piece->iov_len - skipped);
        skip -= skipped;
        if (len == 0) continue;
        gather->pieces[gather->count++] = (struct iovec){(uint8_t *)piece->iov_base + skipped, len};
        gather->len += len;
        most -= len;
    }
}
