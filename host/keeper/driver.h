/* How a keeper starts and steers one kind of VMM. Each waits with the vigil, and for no longer than the
 * machine's patience. A VMM's refusal is ENOTSUP, and leaves it as it was. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

struct machine;

typedef int steering(struct machine *machine, struct error *err);

/* One that cannot save has only `start` and `tend`. */
struct driver {
    const char *name;
    /* A VMM that does not boot waits for a state to load. ENODEV if it cannot work on this machine. */
    int (*start)(struct machine *machine, bool boots, struct error *err);
    steering *open;   /* before those below; sets the version, and does nothing the second time */
    steering *let_go; /* of what cannot be saved, with the guest's help; may be NULL */
    steering *stop;
    /* These move the state of the CPUs and devices to and from a file. A save also leaves the guest's memory
     * in the machine's file for that. */
    int (*save)(struct machine *machine, int to, struct error *err);
    int (*load)(struct machine *machine, int from, struct error *err);
    steering *go_on; /* undoes a stop, and what was let go */
    /* Gives the guest the volume that has this place among its mounts; may be NULL. */
    int (*plug_volume)(struct machine *machine, size_t index, struct error *err);
    steering *tend; /* when the machine's `news_fd` is readable */

    bool maps_memory_privately; /* so that a restore needs no copy, and a save does */
    bool loads_only_own_series; /* or else what earlier releases saved too */
};

extern const struct driver qemu_driver, vhost_driver, firecracker_driver, gvisor_driver;
