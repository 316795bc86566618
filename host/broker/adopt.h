/* Finds the detached sandboxes that have no broker, and takes them over. */
#pragma once

#include "host/broker/sandbox.h"

/* Fails, with the reason, if the keeper has not taken this broker. */
int adopt_check_answer(const kiln_sandbox *sandbox, const struct answer *answer, struct error *err);
/* Ends a sandbox that is not ready yet: with ENOENT if its VM is gone, and otherwise leaving that alone. */
void adopt_fail(kiln_sandbox *sandbox, const struct error *cause);
