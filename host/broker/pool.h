/* Warm pools: sandboxes that are ready and primed, and have no caller yet. */
#pragma once

#include "host/broker/blueprint.h"

/* Returns one of this make, or NULL. Either way it counts as demand. */
kiln_sandbox *pools_take(kiln_broker *broker, const struct make *make);
void pools_close(kiln_broker *broker);
