/* What the keeper has QEMU do to save and restore a VM. Memory and disks are left out of that: they stay in
 * their files. QEMU refuses both while it has a vhost-user device, so the vsock device is unplugged
 * meanwhile. */
#pragma once

#include "host/keeper/qmp.h"
#include <stdbool.h>

struct monitor {
    struct qmp qmp;       /* set its descriptor... */
    uint64_t patience_ms; /* ...and this, and zero the rest */
    char version[48];
    bool is_open, awaits_unplug, is_unplugged, is_stopped;
    enum { MIGRATION_UNDER_WAY, MIGRATION_COMPLETED, MIGRATION_FAILED } migration;
};

/* Before any other call. Opening it again does nothing. */
int monitor_open(struct monitor *monitor, struct error *err);
/* Needs the guest's help, and fails with ETIMEDOUT without. */
int monitor_unplug(struct monitor *monitor, struct error *err);
int monitor_stop(struct monitor *monitor, struct error *err);
/* These two move the state of the CPUs and devices to and from a file. */
int monitor_save(struct monitor *monitor, int to, struct error *err);
int monitor_load(struct monitor *monitor, int from, struct error *err);
/* Undoes a stop and an unplug. */
int monitor_go_on(struct monitor *monitor, struct error *err);
/* Gives the guest the volume that has this place among its mounts. */
int monitor_plug_volume(struct monitor *monitor, size_t index, struct error *err);
/* Call when an open monitor is readable between saves. A guest may let go of its device long after it was
 * asked. */
int monitor_tend(struct monitor *monitor, struct error *err);
