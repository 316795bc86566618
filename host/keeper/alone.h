/* Keeps a detached VM while it has no broker. */
#pragma once

#include "host/keeper/machine.h"

/* Returns once a new broker has been told all that it needs. Fails if the VM has to end first. */
int await_adoption(struct machine *machine, struct error *err);
