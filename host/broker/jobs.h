/* A sandbox's jobs as a set: routes the guest's messages to them, and takes theirs in turn. */
#pragma once

#include "host/broker/sandbox.h"

void jobs_serve(kiln_sandbox *sandbox);
void jobs_wake(kiln_sandbox *sandbox);
/* Queues messages while the wire has room. */
int jobs_send(kiln_sandbox *sandbox, struct error *err);
/* Whether all that may start have been sent, and all kills confirmed. */
bool jobs_are_settled(const kiln_sandbox *sandbox);
/* Whether callers have confirmed all that they were given and mean to confirm. */
bool jobs_are_confirmed(const kiln_sandbox *sandbox);

/* These three fail if the guest has broken the protocol. */
int jobs_check_list(const kiln_sandbox *sandbox, struct numbers guests_jobs, struct error *err);
int jobs_receive(kiln_sandbox *sandbox, const struct message *message, struct error *err);
int jobs_relink(kiln_sandbox *sandbox, struct numbers guests_jobs, struct error *err);

/* The guest will not be heard from again. Jobs whose exit has arrived keep their result and output. */
void jobs_abandon(kiln_sandbox *sandbox, enum kiln_reason reason, const struct error *err);
/* The same for the jobs that the guest knew of. The others go to the next guest. */
void jobs_lose_sent(kiln_sandbox *sandbox, const struct error *err);
void jobs_stop_clocks(kiln_sandbox *sandbox);
void jobs_cancel(kiln_sandbox *sandbox);
/* Before a detached sandbox is left: cancels all but the commands, and sends what the link takes at once. */
void jobs_leave(kiln_sandbox *sandbox);
/* Whether none is left that anyone waits for, or whose kill the guest has yet to confirm. */
bool jobs_are_idle(const kiln_sandbox *sandbox);
