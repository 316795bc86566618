#include "protocol/base/store.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/macros.h"
#include <fcntl.h>
#include <string.h>

/* The first chunk's worth is written as it comes, and cached: a small file is likely to be read soon. */
#define CHUNK_BYTES MIB
#define BLOCK_BYTES (4 * KIB)

static bool is_in_bulk(const struct store *store) {
    return store->skips_cache && store->written_bytes >= CHUNK_BYTES;
}

/* Up to the next multiple of a chunk in the file, as O_DIRECT wants whole blocks. */
static size_t room_bytes(const struct store *store) {
    return CHUNK_BYTES - store->written_bytes % CHUNK_BYTES - store->held_bytes;
}

static uint8_t *reserve(struct store *store) {
    if (!store->chunk) store->chunk = aligned_alloc(BLOCK_BYTES, CHUNK_BYTES);
    return store->chunk ? store->chunk + store->held_bytes : NULL;
}

/* Returns how much it wrote: nothing, where the file system refuses O_DIRECT. */
static ssize_t write_direct(const struct store *store) {
    ssize_t done = fcntl(store->fd, F_SETFL, O_DIRECT) < 0 ? 0 : write(store->fd, store->chunk, CHUNK_BYTES);
    return (done < 0 && errno != EINVAL) || fcntl(store->fd, F_SETFL, 0) < 0 ? -1 : MAX(done, 0);
}

static int write_held(struct store *store) {
    size_t len = store->held_bytes;
    ssize_t done = is_in_bulk(store) && len == CHUNK_BYTES ? write_direct(store) : 0;
    store->written_bytes += len;
    store->held_bytes = 0;
    return done < 0 ? -1 : len ? write_all(store->fd, store->chunk + done, len - (size_t)done) : 0;
}

static int hold(struct store *store, size_t len) {
    store->held_bytes += len;
    return is_in_bulk(store) && room_bytes(store) > 0 ? 0 : write_held(store);
}

int store_write(struct store *store, struct bytes bytes) {
    for (size_t done = 0, len; done < bytes.len; done += len) {
        len = MIN(bytes.len - done, room_bytes(store));
        if (!is_in_bulk(store)) {
            if (write_all(store->fd, bytes.data + done, len) < 0) return -1;
            store->written_bytes += len;
            continue;
        }
        uint8_t *room = reserve(store);
        if (!room) return -1;
        memcpy(room, bytes.data + done, len);
        if (hold(store, len) < 0) return -1;
    }
    return 0;
}

int store_copy(struct store *store, int from) {
    for (;;) {
        uint8_t *room = reserve(store);
        ssize_t got = room ? read(from, room, room_bytes(store)) : -1;
        if (got <= 0) return (int)got;
        if (hold(store, (size_t)got) < 0) return -1;
    }
}

int store_finish(struct store *store) {
    int status = write_held(store);
    store->written_bytes = 0;
    return status;
}

void store_free(struct store *store) {
    free(TAKE(store->chunk));
}
