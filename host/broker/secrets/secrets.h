/* A sandbox's secrets: which connections go through its notary, and what its jobs need so as to trust that.
 */
#pragma once

#include "protocol/base/error.h"
#include <kiln.h>

/* For a command or a cell that is about to be made: has the guest trust the authority first, and returns the
 * variables that it needs for that, or NULL. */
const char *const *secrets_prepare_job(kiln_sandbox *sandbox);
/* The job that others wait for, or NULL. */
const kiln_job *secrets_awaited_job(const kiln_sandbox *sandbox);
/* Fails if the guest could not be made to trust the authority. */
int secrets_check_trust(const kiln_sandbox *sandbox, struct error *err);

void secrets_serve(kiln_sandbox *sandbox);
void secrets_free(kiln_sandbox *sandbox);
