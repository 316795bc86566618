/* Passes a call's bytes to a process's input, at the pace at which that reads them. */
#pragma once

#include "host/api/call.h"
#include "host/service/process.h"

/* A call's state. */
struct feeder {
    struct call *call;
    struct writer writer;
    struct buffer pending; /* on its way to the process */
    bool has_joined, has_body_ended, closes_input;
};

/* These return NULL or false, having answered the call. `events` has feeder_on_close and feeder_on_free. */
struct feeder *feeder_attach(struct call *call, const struct call_events *events);
bool feeder_join(struct feeder *feeder, struct process *process);

/* Passes on what is pending, and returns whether more may follow now. If not, the body is resumed when it
 * may. After the body's end, this answers the call once all has been taken. */
bool feeder_flush(struct feeder *feeder);

void feeder_on_body_end(struct call *call);
void feeder_on_close(struct call *call);
void feeder_on_free(struct call *call);
