/* Volumes and mounts as JSON, in the one form that the routes, the stored sandboxes and `kiln volume` share.
 */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <kiln.h>

#define VOLUME_KIND "volume" /* of audit events */

#define VOLUME_SECRET_BYTES 64 /* at most */

/* These two return NULL when out of memory. */

/* {name, id, created, size_bytes, stored_bytes, holders: [{sandbox, read_only, paused, yields}], error} */
json_t *value_of_volume(const struct kiln_volume *volume);
/* [{name, path, read_only}], for a list that ends with a NULL volume. */
json_t *value_of_mounts(const struct kiln_mount *mounts);

/* The way back, for such an array. The list borrows its strings. */
void mounts_from_value(struct kiln_mount list[static KILN_MAX_MOUNTS + 1], const json_t *mounts);

/* Reads a few small files. `secret` may be NULL, or else has room for VOLUME_SECRET_BYTES and a NUL. */
json_t *volume_find(kiln_broker *broker, const char *owner, const char *name, char *secret,
                    struct error *err);
/* A holder that does not yield, and beside which it cannot be read, or written; or NULL. */
const json_t *volume_find_rival(const json_t *volume, bool writes);
