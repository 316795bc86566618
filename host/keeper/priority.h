/* Lets a VM that nobody is waiting for give way to the others. Without privileges a nice value can never be
 * taken back, so this uses the two weights that can: the VM's cgroup's, and that of the keeper's session. */
#pragma once

#include "host/keeper/control.h"

void priority_lower(const struct plan *plan);
void priority_restore(const struct plan *plan);
