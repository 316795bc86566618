/* The cgroup that a VM's jails share on the host, where the operator has delegated one. */
#pragma once

#include "host/keeper/control.h"

/* Returns a descriptor for cgroup.procs of a new, limited cgroup under plan->cgroup. */
int cgroup_create(const struct plan *plan, struct error *err);
/* Does nothing if `parent` is empty. */
void cgroup_set_weight(const struct plan *plan, uint64_t weight);
void cgroup_remove(const char *parent, const char *id);
