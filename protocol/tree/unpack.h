/* Builds a file or a folder from records that nobody trusts. These calls block on the disk.
 *
 * Nothing can land outside the destination: an entry is a single name in a folder that is held open, and
 * no symlink below the destination is ever followed. */
#pragma once

#include "protocol/base/store.h"
#include "protocol/record.h"
#include "protocol/tree/draft.h"
#include <limits.h>
#include <stdatomic.h>

#define TREE_MAX_DEPTH 256
#define TREE_MAX_ENTRIES 4000000

/* A folder that is being filled, or the file that is. */
struct open_entry {
    mode_t mode;
    struct timespec modified;
    size_t path_len; /* of its parent's path */
};

struct unpacker {
    struct frame_reader reader;
    mode_t allowed_modes;
    uint64_t max_bytes, bytes, entries;
    char path[PATH_MAX]; /* of the current entry */
    int folder_fd;       /* of the innermost folder alone, so that depth costs no descriptors */
    struct open_entry folders[TREE_MAX_DEPTH];
    size_t depth;
    struct open_entry file;
    struct draft draft;
    struct store store; /* into the draft; the owner may set skips_cache */
    bool finished;
    atomic_bool is_unwanted; /* any thread may set this, to make a feed return after the record in hand */
};

/* Touches no disk yet. Close the unpacker even if this fails. */
int unpacker_open(struct unpacker *unpacker, const char *path, mode_t allowed_modes, uint64_t max_bytes,
                  struct error *err);
/* Carries out every whole record in `in`. The tree is complete once `finished` is set. */
int unpacker_feed(struct unpacker *unpacker, struct buffer *in, struct error *err);
/* Discards a file that is not whole. */
void unpacker_close(struct unpacker *unpacker);
