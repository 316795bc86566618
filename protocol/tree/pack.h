/* Turns a file or a folder into records, a piece at a time. These calls block on the disk. */
#pragma once

#include "protocol/base/walk.h"
#include "protocol/record.h"

struct packer {
    struct walk walk;
    int file_fd; /* of the walk's present item, while its content is being read */
    uint64_t file_left_bytes;
    struct buffer chunk;
    struct error skipped; /* about the first thing that could not be read; the rest are still packed */
};

/* Follows a symlink at `path` itself, and no other. Close the packer even if this fails. */
int packer_open(struct packer *packer, const char *path, struct error *err);
/* Appends some hundred KiB of records. Returns 1 while there are more, and 0 after the last. */
int packer_next(struct packer *packer, struct buffer *out, struct error *err);
/* Fails if anything had to be left out. */
int packer_check_complete(const struct packer *packer, struct error *err);
void packer_close(struct packer *packer);
