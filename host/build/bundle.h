/* The files of an image that is being imported, whether they lie in a folder or came in an archive. */
#pragma once

#include "host/build/build.h"
#include "host/build/tarball.h"

struct bundle {
    int folder_fd; /* borrowed */
    json_t *index; /* of an archive: for each path, the number that is its file's name, or where it leads */
};

/* Returns 1, or 0 as soon as the archive shows itself to be a root file system. Close the bundle in any case.
 */
int bundle_unpack(struct bundle *bundle, struct build *build, const struct tarball *tarball,
                  struct error *err);
void bundle_close(struct bundle *bundle);

bool bundle_has(const struct bundle *bundle, const char *path);
/* No path or symlink leads out of the bundle. */
int bundle_open_file(const struct bundle *bundle, const char *path, struct error *err);
/* Returns its JSON object, or NULL. */
json_t *bundle_read(const struct bundle *bundle, const char *path, struct error *err);

/* Opens a path as if the folder were the root. Fails with -1 and errno. */
int open_within(int folder_fd, const char *path, int flags);
