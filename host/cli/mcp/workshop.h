/* The workshop: the sandbox of `kiln mcp`, which is started at once, and replaced when it has been lost. */
#pragma once

#include "host/cli/outfit.h"
#include "host/cli/run_log.h"

struct workshop_events {
    bool (*is_wanted)(void); /* a call is waiting for a sandbox */
    bool (*is_over)(void);
    void (*on_ready)(void);
    void (*on_failure)(const struct error *failure); /* of a start; it is held until a call is waiting */
};

struct workshop {
    const struct settings *settings;
    const struct workshop_events *events;
    struct permit permit;
    struct copy_plan puts;
    kiln_broker *broker;

    kiln_sandbox *sandbox; /* until it has ended */
    struct run_log log;
    struct outfit outfit;
    struct outcome outcome; /* of that sandbox */
    bool is_ready;          /* the user's files are in it */
    bool has_lost_one;      /* until a reply has said so */

    kiln_job *put;
    struct outcome put_outcome;
};

/* Set its first three members, and zero the rest. Close it even if this fails. */
int workshop_open(struct workshop *workshop, struct error *err);
/* Runs the loop until all is over, and the VM has ended. */
void workshop_run(struct workshop *workshop);
void workshop_close(struct workshop *workshop);
