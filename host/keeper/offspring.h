/* All the processes below the keeper, taken together. */
#pragma once

#include "host/keeper/machine.h"

/* Makes the VM stand still, and go on: by its driver, or if that cannot, by signals to all its processes. */
int offspring_halt(struct machine *machine, struct error *err);
int offspring_go_on(struct machine *machine, struct error *err);
/* Stops the machine, and returns the CPU time that it has used. */
uint64_t offspring_end(struct machine *machine);
