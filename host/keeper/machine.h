/* One VM on the host: its folder, its files and its two jails. */
#pragma once

#include "host/keeper/console.h"
#include "host/keeper/folder.h"

struct machine {
    const struct plan *plan;
    struct folder folder;
    struct console console;
    pid_t vmm, device; /* 0 when not running */
};

/* Stop the machine even if this fails. */
int machine_start(struct machine *machine, const struct plan *plan, struct error *err);
/* Reaps what has ended. Returns 1 if the VM is still there, 0 if it has powered off or reset, else -1. */
int machine_check(struct machine *machine, struct error *err);
/* Returns once no process or file of it is left. The console stays readable. */
void machine_stop(struct machine *machine);
