/* What the keeper has QEMU do, for both of its drivers. */
#pragma once

#include "host/keeper/machine.h"

/* Adds the monitor, a card and the host's devices to a jail, and starts QEMU in it. */
int monitor_start_qemu(struct machine *machine, struct jail *jail, bool boots, struct error *err);
/* `arguments` is the inside of a JSON object. */
int monitor_call(struct machine *machine, const char *command, const char *arguments, struct error *err);

/* These fit a driver. A save leaves out the memory that QEMU shares, and QEMU refuses both that and a load
 * while it has a vhost-user device. A guest may let go of that long after it was asked, and then gets it back
 * when it is tended. */
steering monitor_open, monitor_unplug, monitor_stop, monitor_go_on, monitor_tend;
int monitor_save(struct machine *machine, int to, struct error *err);
int monitor_load(struct machine *machine, int from, struct error *err);
int monitor_plug_volume(struct machine *machine, size_t index, struct error *err);
