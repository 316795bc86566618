#include "host/disk/packed.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <string.h>
#include <sys/stat.h>
#include <zstd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAGIC "kilnpak1"
#define PAGE_BYTES (4 * KIB)
#define CHUNK_PAGES 64 /* a bit for each fits in one number, and the pages in a CPU's cache */
#define CHUNK_BYTES (CHUNK_PAGES * PAGE_BYTES)
#define COMPRESS_LEVEL 1
#define CHUNKS_BETWEEN_ASKS 16

struct preface {
    char magic[sizeof MAGIC - 1];
    uint64_t len;
};

/* The last one has no pages, and the file's length as its offset. */
struct chunk {
    uint64_t offset;
    uint64_t pages;      /* a bit for each page from there on that is stored */
    uint64_t stored_len; /* less than those pages take, if they are compressed */
    uint64_t checksum;
};

struct work {
    const struct packing *packing;
    uint64_t checksum, chunk_count;
    uint8_t *plain, *squeezed;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
};

static void work_free(struct work *work) {
    free(work->plain);
    ZSTD_freeCCtx(work->compressor);
    ZSTD_freeDCtx(work->decompressor);
}

static int work_init(struct work *work, const struct packing *packing, struct error *err) {
    *work = (struct work){packing, packing->seed, .plain = malloc(2 * CHUNK_BYTES)};
    if (!work->plain) return error_no_memory(err);
    work->squeezed = work->plain + CHUNK_BYTES;
    return 0;
}

static int take_a_breath(struct work *work, struct error *err) {
    return ++work->chunk_count % CHUNKS_BETWEEN_ASKS ? 0 : work->packing->carry_on(err);
}

/* Each checksum seeds the next, so a chunk that is missing or out of place fails too. */
static uint64_t next_checksum(struct work *work, const struct chunk *chunk, const void *stored) {
    uint64_t of_head = XXH3_64bits_withSeed(chunk, offsetof(struct chunk, checksum), work->checksum);
    return work->checksum = XXH3_64bits_withSeed(stored, chunk->stored_len, of_head);
}

/* ---- Writing ---- */

static bool is_zeros(const uint8_t *page) {
    return page[0] == 0 && memcmp(page, page + 1, PAGE_BYTES - 1) == 0;
}

/* Moves the pages that hold something to the front. */
static struct chunk gather_pages(uint8_t *bytes, uint64_t offset) {
    struct chunk chunk = {.offset = offset};
    for (size_t page = 0; page < CHUNK_PAGES; page++) {
        if (is_zeros(bytes + page * PAGE_BYTES)) continue;
        memmove(bytes + chunk.stored_len, bytes + page * PAGE_BYTES, PAGE_BYTES);
        chunk.pages |= 1ULL << page;
        chunk.stored_len += PAGE_BYTES;
    }
    return chunk;
}

static int write_chunk(struct work *work, struct chunk chunk, int to, struct error *err) {
    const uint8_t *stored = work->plain;
    if (work->compressor && chunk.pages) {
        size_t len = ZSTD_compressCCtx(work->compressor, work->squeezed, chunk.stored_len - 1, work->plain,
                                       chunk.stored_len, COMPRESS_LEVEL);
        if (!ZSTD_isError(len)) stored = work->squeezed, chunk.stored_len = len;
    }
    chunk.checksum = next_checksum(work, &chunk, stored);
    if (write_all(to, &chunk, sizeof chunk) < 0 || write_all(to, stored, chunk.stored_len) < 0)
        return error_errno(err, "write");
    return 0;
}

int packed_write(int from, int to, const struct packing *packing, struct error *err) {
    AUTO(work_free) struct work work;
    if (work_init(&work, packing, err) < 0) return -1;
    if (packing->compress && !(work.compressor = ZSTD_createCCtx())) return error_no_memory(err);
    off_t len = lseek(from, 0, SEEK_END);
    if (len < 0 || write_all(to, &(struct preface){MAGIC, (uint64_t)len}, sizeof(struct preface)) < 0)
        return error_errno(err, "write");

    for (off_t at = 0; at < len; at += (off_t)CHUNK_BYTES) {
        at = lseek(from, at, SEEK_DATA);
        if (at < 0 && errno != ENXIO) return error_errno(err, "read");
        if (at < 0 || at >= len) break;
        at -= at % (off_t)CHUNK_BYTES;
        size_t wanted = MIN(CHUNK_BYTES, (size_t)(len - at));
        ssize_t got = pread(from, work.plain, wanted, at);
        if (got < 0) return error_errno(err, "read");
        if ((size_t)got < wanted) return error_set(err, EIO, "it shrank while it was read");
        memset(work.plain + wanted, 0, CHUNK_BYTES - wanted);
        struct chunk chunk = gather_pages(work.plain, (uint64_t)at);
        if ((chunk.pages && write_chunk(&work, chunk, to, err) < 0) || take_a_breath(&work, err) < 0)
            return -1;
    }
    return write_chunk(&work, (struct chunk){.offset = (uint64_t)len}, to, err);
}

/* ---- Reading ---- */

static int read_exactly(int fd, void *bytes, size_t len, struct error *err) {
    ssize_t got = read(fd, bytes, len);
    if (got < 0) return error_errno(err, "read");
    return (size_t)got < len ? error_set(err, EBADMSG, "the file is cut short") : 0;
}

static int damaged(struct error *err) {
    return error_set(err, EBADMSG, "the file does not match its checksums");
}

/* Leaves its pages in `work->plain`. */
static int read_chunk(struct work *work, int from, struct chunk *chunk, struct error *err) {
    if (read_exactly(from, chunk, sizeof *chunk, err) < 0) return -1;
    size_t len = (size_t)__builtin_popcountll(chunk->pages) * PAGE_BYTES;
    if (chunk->stored_len > len) return damaged(err);
    uint8_t *stored = chunk->stored_len < len ? work->squeezed : work->plain;
    if (read_exactly(from, stored, chunk->stored_len, err) < 0) return -1;
    if (chunk->checksum != next_checksum(work, chunk, stored)) return damaged(err);
    if (stored == work->plain) return 0;

    if (!work->decompressor && !(work->decompressor = ZSTD_createDCtx())) return error_no_memory(err);
    return ZSTD_decompressDCtx(work->decompressor, work->plain, len, stored, chunk->stored_len) == len
               ? 0
               : damaged(err);
}

static int scatter_pages(const struct chunk *chunk, const uint8_t *bytes, int to, uint64_t file_len,
                         struct error *err) {
    for (size_t first = 0, end; first < CHUNK_PAGES; first = end + 1) {
        for (end = first; end < CHUNK_PAGES && chunk->pages >> end & 1;) end++;
        if (end == first) continue;
        uint64_t offset = chunk->offset + first * PAGE_BYTES, len = (end - first) * PAGE_BYTES;
        if (chunk->offset >= file_len || offset >= file_len) return damaged(err);
        if (lseek(to, (off_t)offset, SEEK_SET) < 0 || write_all(to, bytes, MIN(len, file_len - offset)) < 0)
            return error_errno(err, "write");
        bytes += len;
    }
    return 0;
}

int packed_read(int from, int to, const struct packing *packing, struct error *err) {
    AUTO(work_free) struct work work;
    struct preface preface;
    if (work_init(&work, packing, err) < 0 || read_exactly(from, &preface, sizeof preface, err) < 0)
        return -1;
    off_t given_len = lseek(to, 0, SEEK_END);
    if (memcmp(preface.magic, MAGIC, sizeof preface.magic) != 0 || preface.len > INT64_MAX / 2)
        return damaged(err);
    if (given_len > 0 && (uint64_t)given_len != preface.len)
        return error_set(err, EBADMSG, "the file is of another size than the snapshot says");

    struct chunk chunk;
    do {
        if (read_chunk(&work, from, &chunk, err) < 0 ||
            scatter_pages(&chunk, work.plain, to, preface.len, err) < 0 || take_a_breath(&work, err) < 0)
            return -1;
    } while (chunk.pages);
    if (chunk.offset != preface.len) return damaged(err);
    return given_len <= 0 && ftruncate(to, (off_t)preface.len) < 0 ? error_errno(err, "write") : 0;
}
