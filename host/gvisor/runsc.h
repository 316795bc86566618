/* Starts runsc in its room, with the supervisor as the sandbox's PID 1. */
#pragma once

#include "host/keeper/control.h"
#include <sys/types.h>

struct runsc {
    pid_t pid;
    int supervisor_fd; /* the other end of its stdin */
};

int runsc_start(struct runsc *runsc, const struct plan *plan, bool is_stack, struct error *err);
