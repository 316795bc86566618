/* Catches the guest's outbound TCP and DNS, for the host to decide on. */
#pragma once

#include "protocol/base/buffer.h"
#include <stdbool.h>

/* Sets that up the first time. Returns NULL, or why it cannot be done here. */
const char *capture_begin(void);
/* For each change of link. While no host answers, the guest has its own name servers back, and what is caught
 * fails at once. */
void capture_follow_host(bool host_answers);
/* For a catcher: asks the host to connect there. Returns the request's stream, or 0 if it cannot be asked. */
uint64_t capture_ask(struct bytes address, uint16_t port);
