/* What the options of the commands that go through the server set. */
#pragma once

#include "host/cli/options.h"

struct remote_choices {
    struct words metadata; /* "KEY=value" */
    struct words removals;
    bool auto_pause, auto_resume, trace, private_ports;
    uint64_t wait_ms, interval_ms, count, job;
    bool snapshots, detach, new_shell, follow, recursive, once, remove, all, url;
};
