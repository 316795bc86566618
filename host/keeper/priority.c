#include "host/keeper/priority.h"

#include "host/keeper/cgroup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <unistd.h>

#define SESSION_NICE "/proc/self/autogroup"
#define MAX_TRIES 100
#define RETRY_US 20000

/* Both make a tenth of the usual share. */
enum { LOW_WEIGHT = 10, USUAL_WEIGHT = 100, LOW_NICE = 10 };

static bool is_session_lowered;

/* Linux takes ten such changes a second from all of a machine's unprivileged users together. */
static bool set_session_nice(uint64_t nice) {
    for (int tries = 0; tries < MAX_TRIES; tries++, usleep(RETRY_US)) {
        if (write_number_at(AT_FDCWD, SESSION_NICE, nice) == 0) return true;
        if (errno != EAGAIN) break;
    }
    return false;
}

void priority_lower(const struct plan *plan) {
    cgroup_set_weight(plan, LOW_WEIGHT);
    is_session_lowered = set_session_nice(LOW_NICE);
}

void priority_restore(const struct plan *plan) {
    cgroup_set_weight(plan, USUAL_WEIGHT);
    if (is_session_lowered) set_session_nice(0);
}
