/* Starts a command without copying the supervisor. As with vfork, the child runs in the supervisor's memory
 * until its exec; unlike with vfork, the supervisor goes on, as that exec may wait for a disk for ever. So
 * the child has a stack, an errno and arguments of its own, and must not allocate or change any global.
 * Its change of user makes that memory undumpable, so the user cannot reach it. */
#pragma once

#include "guest/child.h"
#include <linux/sched.h>
#include <sys/types.h>

struct launch;

/* Whether a job can start this way. If not, it is forked. */
bool launch_suits(const struct start *start);
/* NULL when out of memory. Free it once the child has left it, which closes the report pipe. */
struct launch *launch_new(const struct start *start, const struct child_fds *fds);
/* clone3, with `args` added to. Returns only in the supervisor. */
pid_t launch_clone(struct launch *launch, struct clone_args args);
