/* The guest's name server. It asks the host whether a name is allowed and exists, and makes up its address.
 */
#pragma once

#include "protocol/message.h"

/* Returns its socket, which stays its own. */
int resolver_open(struct error *err);
void resolver_on_verdict(uint64_t stream, uint64_t error);
/* For a new link, as the old one may have lost the questions or their answers. */
void resolver_ask_again(void);
