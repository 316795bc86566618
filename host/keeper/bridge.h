/* Gets a TAP device on one of the host's bridges from QEMU's helper, which alone needs privileges for that,
 * and gives only what its operator has listed. */
#pragma once

#include "protocol/base/error.h"

/* Returns its descriptor. The device goes when that is closed. */
int bridge_open_tap(const char *bridge, struct error *err);
