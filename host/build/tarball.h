/* Tar archives. Those that are read are trusted by nobody, and plain or compressed with gzip, bzip2, xz or
 * zstd. Nothing is ever unpacked under an archive's own names on the host. */
#pragma once

#include "host/build/members.h"

struct archive;

struct tarball {
    int fd;
    const char *name; /* for errors */
};

bool is_tarball(int fd);
/* A source's `pour`, for a struct tarball. Paths are tidy, and the root is left out. It refuses absolute
 * paths, "..", paths through symlinks, and decompression bombs. */
int pour_tarball(const void *data, struct sink *sink, struct error *err);

/* Frees an archive that was being written, or NULL. An unfinished file in it is not padded to its size. */
void tarball_drop_writer(struct archive *archive);
