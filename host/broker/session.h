/* The host's side of a link, as it is saved with its guest: the secret, and where each job stood. To the
 * copy's guest, a restore is then just a link that was cut. docs/snapshots.md gives the format. */
#pragma once

#include "host/broker/sandbox.h"

int session_write(kiln_sandbox *sandbox, struct buffer *out, struct error *err);
/* One entry each, for a keeper to hold while the guest runs on. They have nothing that the guest can tell. */
int session_write_held_link(const struct link *link, struct buffer *out, struct error *err);
int session_write_held_job(const kiln_job *job, struct buffer *out, struct error *err);
/* A sandbox that has been ready before has its jobs still, and takes only the secret. */
int session_read(kiln_sandbox *sandbox, struct buffer *in, struct error *err);
