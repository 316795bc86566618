/* Sets a VM going in the way that its plan asks for: from a snapshot, from a template, or by a boot. */
#pragma once

#include "host/keeper/machine.h"

/* Fills in `how` even if it fails. A VM that is to make a template gets the claim to that in *claim_fd. */
int start_vm(struct machine *machine, struct running *how, int *claim_fd, struct error *err);
