/* A snapshot's own hold on its image, so that it outlives a rebuild of that. */
#pragma once

#include "host/disk/folder.h"
#include "host/disk/packed.h"

/* For a snapshot that is to last: a hard link, or else a copy that the shelf's snapshots share. A file that
 * is the user's, who `may_change` it in place, is always copied. */
int kept_image_add(const struct folder *draft, const char *shelf, int image_fd, bool may_change,
                   carry_on_cb *carry_on, struct error *err);
/* For one that is about to be used and removed: any link will do. */
int kept_image_lend(const struct folder *draft, int image_fd, carry_on_cb *carry_on, struct error *err);
/* Removes the copies that no snapshot has. */
void kept_image_sweep(const char *shelf);
