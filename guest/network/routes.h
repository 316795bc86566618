/* Routes the TCP and DNS that have nowhere else to go back into the guest, as if all addresses were its own.
 */
#pragma once

#include "protocol/base/error.h"

int routes_add(int family, struct error *err);
/* For gVisor, which takes no routes: all of IPv4 becomes the loopback device's own network. */
int routes_make_all_local(struct error *err);
