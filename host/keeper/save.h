/* Saves a running VM. Whatever goes wrong with that, the VM runs on, unless the VMM itself is at fault. */
#pragma once

#include "host/keeper/machine.h"

/* Answers the broker. After a pause, the vigil is over. */
void save_vm(struct machine *machine, const struct save *order, int session_fd);
/* The broker has gone. Removes what was saved for its last fork, unless copies still start from that. */
void save_let_go(const struct plan *plan);
