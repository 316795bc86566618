/* Tells a client of E2B's what a process does. What kiln has to say of it goes to its stderr too, as that is
 * what an agent reads. */
#pragma once

#include "host/api/call.h"
#include "host/service/process.h"

/* Returns the reader to give to a process; or NULL, having answered the call. */
struct reader *listener_attach(struct call *call);
