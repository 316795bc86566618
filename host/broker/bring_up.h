/* Has a guest that has booted run its image's start command, and wait for its readiness check. */
#pragma once

#include "host/disk/image.h"
#include <kiln.h>

#define BRING_UP_IN_SILENCES 5

/* `failure` is NULL if the services are up. */
typedef void brought_up_cb(kiln_sandbox *sandbox, const struct error *failure);

bool bring_up_is_needed(const struct image *image);
/* Unless this fails, `on_done` follows. */
int bring_up(kiln_sandbox *sandbox, brought_up_cb *on_done, struct error *err);
