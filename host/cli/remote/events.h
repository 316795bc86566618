/* Reads the stream of a job's events, and passes its output to the relay. */
#pragma once

#include "host/cli/outcome.h"
#include "host/cli/remote/call.h"
#include "host/cli/remote/show.h"

/* Start the call, set `is_quiet`, and zero the rest. */
struct events {
    struct call call;
    bool is_quiet;

    struct phrase job; /* its number; empty until it has started */
    bool has_result;
    struct outcome outcome; /* once there is a result */
};

/* Waits for the next event, and acts on it. Returns 1, or 0 after the last. */
int events_take(struct events *events, struct error *err);

/* Reads a job's `result`. */
void outcome_of_value(struct outcome *outcome, const json_t *result);
