/* What processes that were killed have left in a home. */
#pragma once

#include "host/keeper/control.h"

/* Blocks. Takes only the plan's folders and its cgroup. */
void strays_remove(const struct plan *plan);
