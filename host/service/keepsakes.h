/* Keepsakes: the snapshots that owners have made through the server. Each is a stored JSON object with
 * `format`, `id` (the snapshot's name in the library), `owner`, `name` (the owner's, or null), `sandbox`,
 * `created_ms`, `has_memory` and `env`; and while it is being saved, `wanted_name`. */
#pragma once

#include "host/service/service.h"

#define KEEPSAKE_KIND "snapshot"

/* Blocks. `on_disk` has a member for each of the library's snapshots. */
int keepsakes_load(struct service *service, const json_t *on_disk, struct error *err);

/* By its id or its name; the result is borrowed. */
json_t *keepsake_find(const struct service *service, const char *owner, const char *name);

typedef void removal_done(void *data, const struct error *failure);

/* Here and below, `done` may run before the call returns. */
void keepsake_remove(struct service *service, json_t *keepsake, const char *actor, removal_done *done,
                     void *data);
/* Removes any snapshot, off the loop. */
void snapshot_remove_later(struct service *service, const char *name, removal_done *done, void *data);
