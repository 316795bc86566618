/* Gets the sandbox's certificate authority into its guest, with a job that later commands and cells wait for.
 *
 * The job is made at once, so that it has its place among the others, and is fed when a notary has made the
 * certificate. If it fails, so do the commands that were waiting. From then on each command tries again, and
 * runs whatever comes of that, as it may be the one that frees the disk. */
#pragma once

#include "host/broker/job.h"

/* Zero it to begin. */
struct trust {
    kiln_job *job;
    char *certificate;
    bool is_installed;
    struct error failure; /* the latest */
};

/* Does nothing if that is done or under way. */
void trust_install(struct trust *trust, kiln_sandbox *sandbox);
void trust_take_certificate(struct trust *trust, const char *certificate);
/* There will be no certificate, unless there is one already. */
void trust_lose_notary(struct trust *trust, const struct error *why);
/* Leaves it zeroed. */
void trust_forget(struct trust *trust);
