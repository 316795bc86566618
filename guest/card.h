/* Brings up the guest's network devices. */
#pragma once

#include "protocol/base/error.h"

void card_raise_loopback(void);
/* For a sandbox on a bridge. The image's DHCP client, if it has one, gets a few seconds and then goes on by
 * itself. */
int card_join_bridge(struct error *err);
