/* The set of all jobs: routes the host's messages to them, takes theirs in turn, and reaps every child. */
#pragma once

#include "guest/loop.h"
#include "guest/platform.h"
#include "protocol/wire.h"

int jobs_open(const struct containment *containment, struct error *err);

/* Names the task to schedule when there is something to send, or NULL. Every job must then be attached
 * anew. */
void jobs_set_link(struct task *link_task);
/* Kills and forgets the jobs of a host that has gone. What its finished jobs left running lives on. */
void jobs_disown(void);
/* The ids of the jobs that the host has not released. */
size_t jobs_list(uint64_t ids[static MAX_JOBS]);
/* Whether the host is done with every job. Processes that they left behind may live on. */
bool jobs_are_released(void);

/* Fails if the message breaks the protocol. */
int jobs_receive(const struct message *message, struct wire *wire, struct error *err);
/* Sends the jobs' messages, in turn, until the wire or the loans are full. Returns 1 if there may be more. */
int jobs_send(struct wire *wire, struct loans *loans, struct error *err);
