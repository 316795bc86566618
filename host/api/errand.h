/* An errand: a job that does a call's work in its sandbox, at its client's pace, and goes when its client
 * does. The job's callbacks get the call as their data. */
#pragma once

#include "host/api/call.h"

struct errand_plan {
    call_step *then; /* follows success */
    /* Follows failure, and answers the call; by default with that failure. */
    void (*otherwise)(struct call *call, struct error *failure);
    const char *action; /* its name in the audit log, if it belongs there */
    const char *type;   /* of the reply that it spools */
};

struct errand {
    struct errand_plan plan;
    kiln_job *job; /* NULL once it is done */
    uint64_t moved_bytes;
    char path[1024], other_path[1024]; /* for the log */
};

/* These start the call's job, as its user, or answer the call and return false. A call may run one after
 * another. */
bool errand_on_file(struct call *call, kiln_file_call *operation, struct kiln_file_options options,
                    struct errand_plan plan);
/* In a sandbox that need not be a tenant's. The plan has no action. */
bool errand_in_volume(struct call *call, kiln_sandbox *sandbox, kiln_file_call *operation,
                      struct kiln_file_options options, struct errand_plan plan);
bool errand_run(struct call *call, const char *path, struct kiln_job_options options,
                struct errand_plan plan);
bool errand_watch_stats(struct call *call, struct kiln_stats_options options, struct errand_plan plan);

/* ---- From the client. These fit call_events and the job's options. ---- */

size_t errand_feed(struct call *call, struct bytes bytes);
void errand_end_feed(struct call *call);
void errand_on_writable(kiln_job *job, void *data);

/* ---- To the client ---- */

/* Adds to the reply. Its start is held back, so that a short one has a length and can still become an error.
 */
void errand_spool(struct call *call, struct bytes bytes);
void errand_on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data);
void errand_end_spool(struct call *call);
/* Holds the job back if the client is behind. */
void errand_keep_pace(struct call *call);

/* For the call itself. */
void errand_go_on(struct call *call);
void errand_cancel(struct call *call);

/* Why a tenant's job did not do its work. */
struct error failure_of_job(struct tenant *tenant, const struct kiln_result *result);
