/* Makes the sandboxes whose VM kiln starts. */
#pragma once

#include "host/broker/blueprint.h"

/* For a pool: never takes from one, and starts the VM at a low priority. */
int create_in_background(kiln_broker *broker, const struct kiln_sandbox_options *options,
                         kiln_sandbox **sandbox, kiln_error *err);
