#include "host/keeper/strays.h"

#include "host/disk/memories.h"
#include "host/disk/snapshot.h"
#include "host/keeper/cgroup.h"

static void remove_cgroup(const char *id, const void *parent) {
    cgroup_remove(parent, id);
}

void strays_remove(const struct plan *plan) {
    folder_sweep(plan->sandboxes, remove_cgroup, plan->cgroup);
    memories_sweep(plan->memories);
    snapshot_sweep(plan->snapshots);
    snapshot_sweep(plan->templates);
}
