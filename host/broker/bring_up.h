/* Has a guest that has booted run its image's start command, and wait for its readiness check. */
#pragma once

#include "protocol/base/error.h"
#include <kiln.h>

/* `failure` is NULL if the services are up. */
typedef void brought_up_cb(kiln_sandbox *sandbox, const struct error *failure);

bool bring_up_is_wanted(const kiln_sandbox *sandbox);
/* Unless this fails, `on_done` follows. */
int bring_up(kiln_sandbox *sandbox, brought_up_cb *on_done, struct error *err);
