/* The user's snapshots, as the broker finds, describes and removes them. */
#pragma once

#include "host/disk/manifest.h"
#include <kiln.h>
#include <limits.h>
#include <uv.h>

/* Refuses a name that is no name, or is taken. */
int snapshots_check_free(const char *shelf, const char *name, struct error *err);
/* Close the manifest even if this fails. */
int snapshots_find(struct manifest *manifest, char folder[static PATH_MAX], const char *shelf,
                   const char *name, struct error *err);
/* Borrows the strings. */
struct kiln_snapshot snapshots_describe(const char *name, const struct manifest *manifest,
                                        uint64_t stored_bytes);

/* Removes one off the loop. Unless this fails, `on_removed` follows, if it is given. */
int snapshots_remove_later(uv_loop_t *loop, const char *shelf, const char *name,
                           void (*on_removed)(void *data), void *data);
