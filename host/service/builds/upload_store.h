/* Owners' uploads as they lie on disk, each under the hash that its client gave it. A file's time of change
 * is that of its last use. The calls that take a yard block, and are made off the loop. */
#pragma once

#include "host/service/builds/yard.h"

#define MAX_HASH_BYTES 128

int upload_check_hash(const char *hash, struct error *err);
/* With an empty hash, the owner's folder. */
void upload_path(char path[static PATH_MAX], const struct yard *yard, const char *owner, const char *hash);

/* Moves a draft in, and removes the owner's least recently used if they then take too much. */
int upload_store_add(const struct yard *yard, const char *owner, const char *hash, const char *draft,
                     struct error *err);
/* Removes those that have lain unused. */
void upload_store_expire(const struct yard *yard);
