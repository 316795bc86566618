/* Moves a file or a folder between this machine and a sandbox of the server's, as a stream of records. */
#pragma once

#include "host/cli/copy_plan.h"
#include "host/cli/remote/progress.h"

struct haul {
    const char *sandbox, *user;
    struct planned_copy copy;
    uint64_t max_bytes; /* that a get may write */
    struct progress *progress;
};

/* A signal makes these fail with EINTR. Neither side is then left with half a file. */
int haul_put(const struct haul *haul, struct error *err);
int haul_get(const struct haul *haul, struct error *err);
