/* Links to ports: giving one to the sandbox's owner, and letting in the browser that follows it. */
#pragma once

#include "host/api/call.h"

/* Under a port's name, the one path that is not the guest's. */
#define LINK_PATH "/.kiln/open"

/* Answers the owner's call, whose body has the wishes. Returns false if that was a refusal. */
bool link_give(struct call *call, uint32_t port);
