/* How E2B's clients name a process. */
#pragma once

#include "host/api/call.h"
#include "host/service/process.h"

/* By {pid} or {tag}. Returns NULL, having answered the call, if there is no such process. */
struct process *select_process(struct call *call, json_t *selector);
