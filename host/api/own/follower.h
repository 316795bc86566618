/* Tells a client of kiln's own routes what a job does, as lines of JSON: first what it has printed so far,
 * from the audit log, and then what it prints. Offsets join the two without a gap or a repeat. */
#pragma once

#include "host/api/call.h"
#include "host/service/process.h"

/* Starts a process. Unless the call `follows` it, the reply is the job's description alone. */
void follower_start(struct call *call, const struct process_order *order, bool follows);

/* Answers the call with a job's events, from its last `replay_bytes` on; UINT64_MAX is all. */
void follower_replay(struct call *call, uint64_t job, uint64_t replay_bytes, bool follows);
