/* Holds the jobs still while the host saves the VM, and in each copy until that has been told who it is. */
#pragma once

#include "guest/loop.h"
#include "guest/platform.h"

/* Ends all leases. Schedules `task` when there is something to report. */
void freeze_begin(const struct containment *containment, const struct freeze *request, struct task *task);
/* Returns true once, when the guest is ready to be saved. */
bool freeze_is_complete(void);
/* Does nothing unless the jobs are frozen. */
void freeze_end(void);
