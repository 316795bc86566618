/* A VM's volumes, which its keeper holds from before the VMM starts until that has gone. Each call takes
 * NULL, or a machine without any, for none. */
#pragma once

#include "host/disk/mount_table.h"
#include "host/keeper/machine.h"

/* Fails with EBUSY if another sandbox is in the way, and with ESTALE if the memory that is to be restored
 * knows a volume as it no longer is. */
int volumes_take(struct machine *machine, struct error *err);
void volumes_add_to_jail(const struct volumes *volumes, struct jail *jail);
const struct mount_table *volumes_table(const struct volumes *volumes);
int volumes_plug(struct machine *machine, struct error *err);
/* While the VM is stopped: notes them in a snapshot that is to have them again. */
int volumes_record(const struct volumes *volumes, const struct manifest *manifest, const struct folder *draft,
                   struct error *err);
void volumes_release(struct volumes *volumes);
