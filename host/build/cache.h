/* The layer cache: files that are named by their digests, and for each key a symlink to one. */
#pragma once

#include "host/build/build.h"
#include "host/build/digest.h"

/* Fills an empty file. */
typedef int cache_filler(int fd, void *data, struct error *err);

struct cached {
    int fd;
    struct digest digest;
};

/* Whether there is an entry, which is then open. */
bool cache_find(struct build *build, const struct digest *key, struct cached *entry);
/* Makes one, and leaves it open. `key` is read only once it is filled. */
int cache_add(struct build *build, const struct digest *key, cache_filler *fill, void *data,
              struct cached *entry, struct error *err);

/* Removes the least recently used, down to the cache's quota. */
void cache_trim(struct build *build);
/* Removes from all caches what has not been used for that long. Returns the bytes that are freed. */
uint64_t cache_prune(struct build *build, uint64_t unused_ms);
