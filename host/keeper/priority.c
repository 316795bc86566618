#include "host/keeper/priority.h"

#include "host/keeper/cgroup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <unistd.h>

#define SESSION_NICE "/proc/self/autogroup"
#define MAX_TRIES 100

/* Both make a tenth of the usual share. */
enum { LOW_WEIGHT = 10, USUAL_WEIGHT = 100, LOW_NICE = 10 };

static bool is_session_lowered;

void priority_lower(const struct plan *plan) {
    cgroup_set_weight(plan, LOW_WEIGHT);
    is_session_lowered = write_number_at(AT_FDCWD, SESSION_NICE, LOW_NICE) == 0;
}

void priority_restore(const struct plan *plan) {
    cgroup_set_weight(plan, USUAL_WEIGHT);
    /* Linux takes ten such changes a second from all of a machine's unprivileged users together. */
    for (int tries = 0; is_session_lowered && tries < MAX_TRIES; tries++) {
        is_session_lowered = write_number_at(AT_FDCWD, SESSION_NICE, 0) < 0 && errno == EAGAIN;
        if (is_session_lowered) usleep(20000);
    }
}
