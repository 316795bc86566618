/* A job's description, from its process while it runs and from the audit log after that. So a job is known
 * for as long as the log keeps it, also once its sandbox has gone. */
#pragma once

#include "host/api/call.h"
#include "host/service/process.h"

/* `result` may be NULL. */
json_t *record_of_process(const struct process *process, const struct kiln_result *result);

/* The running process with that number, if the call has a tenant; or NULL. */
struct process *record_process(const struct call *call, uint64_t job);

typedef void records_found(struct call *call, json_t *records);

/* Gives the caller's job of that number in the sandbox that the path names, or for 0 the latest of its jobs,
 * in an array that is only lent. If the job is unknown, answers the call instead. */
void records_find(struct call *call, uint64_t job, records_found *found);
