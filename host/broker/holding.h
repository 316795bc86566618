/* What the keeper of a detached sandbox is given to hold, for whoever adopts it: what the VM is, the link's
 * secrets, and an entry for each job.
 *
 * The process may die at any moment, so the guest hears of nothing that the keeper's socket has not taken
 * first. Nobody waits for the keeper to read it. For any other sandbox these calls do nothing. */
#pragma once

#include "host/broker/sandbox.h"

/* Hands over all there is, and lets the VM outlive this process. */
void holding_begin(kiln_sandbox *sandbox);
/* These bring an entry up to date, and return whether the guest may be spoken to. */
bool holding_update_link(kiln_sandbox *sandbox);
bool holding_update_job(kiln_job *job);
void holding_drop_job(kiln_job *job);
/* For an id that no job has taken, so that an adopter does not give it out again. */
void holding_update_ids(kiln_sandbox *sandbox);

/* For an adopter: takes back one entry. */
int holding_take(kiln_sandbox *sandbox, const struct hold *hold, struct error *err);
