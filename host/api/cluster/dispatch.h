/* Sees to it that a call is served by the right node. Each of these goes on with `serve` if that is this one,
 * as it always is for a server on its own, and otherwise has the call answered. */
#pragma once

#include "host/api/call.h"

/* Before its caller is checked: for calls about one sandbox, or into one volume. */
void dispatch_by_head(struct call *call, call_step *serve);
/* After that, and once any JSON has been read: by its route's locus. */
void dispatch_by_locus(struct call *call, call_step *serve);
/* For a message of MCP's, which is in the call's buffer. */
void dispatch_visit(struct call *call, call_step *serve);
/* When the call is freed. */
void dispatch_forget(struct call *call);
