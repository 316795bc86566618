/* Jobs that copy a tree between the host's disk and the guest. The disk is touched only from libuv's thread
 * pool, one piece at a time. */
#pragma once

#include "host/broker/job.h"

enum direction { TO_GUEST, TO_HOST };

/* As job_create, but for the kind and its state. `max_bytes` bounds what is written to the host. */
int transfer_start(kiln_sandbox *sandbox, const struct start *start, struct job_setup setup,
                   enum direction direction, const char *host_path, uint64_t max_bytes, kiln_job **job,
                   struct error *err);
