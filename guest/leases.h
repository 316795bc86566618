/* Leases: secrets that jobs hold for a time, as files in memory.
 *
 * A value arrives masked, and only its file ever has it in the clear. That is overwritten before it is
 * removed, so none of the memory that a lease has passed through shows it afterwards. */
#pragma once

#include "protocol/message.h"
#include <sys/types.h>

void leases_open(void);

/* Makes the files of a start, which are root's so far, and wipes the values and masks that it points to. */
int leases_grant(uint64_t job_id, const struct start *start, struct error *err);
/* For the job's child: gives them to its user. */
int leases_hand_over(const struct start *start, uid_t uid, struct error *err);

void leases_end(uint64_t job_id);
void leases_end_all(void);
/* All end once the guest has had no host for a while, as nobody would end their jobs. */
void leases_set_hosted(bool has_host);
/* Whether any job may have had one in its memory. */
bool leases_were_granted(void);
