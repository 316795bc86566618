/* The child's side of a job, from its birth until it has become a command or done a worker's task. The way to
 * a command keeps to the rules in launch.h. */
#pragma once

#include "guest/user.h"
#include "protocol/message.h"

/* What a child tells the supervisor over its report pipe. A command's exec closes the pipe instead. */
struct report {
    enum { REPORT_READY, REPORT_FAILED, REPORT_NOT_RUNNABLE } kind;
    struct error error;
};

struct child_fds {
    int stdio[LANE_COUNT];
    int report;
    int ringer; /* -1 for none */
};

_Noreturn void child_main(const struct start *start, const struct child_fds *fds);

/* For workers: tells the host that the job has started. */
void child_report_ready(void);
/* Becomes the start's command, and returns only if it cannot. */
int child_run_command(const struct start *start, const struct user *user, struct report *report);
