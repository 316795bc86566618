/* Jobs whose output is records, which reach the caller as entries, changes, stats or traces. */
#pragma once

#include "host/broker/job.h"

struct record_callbacks {
    void (*on_entry)(kiln_job *job, const struct kiln_entry *entry, void *data);
    void (*on_change)(kiln_job *job, enum kiln_change change, const char *path, void *data);
    void (*on_changed_entry)(kiln_job *job, enum kiln_change change, const char *path,
                             const struct kiln_entry *entry, void *data);
    void (*on_stats)(kiln_job *job, const struct kiln_stats *stats, void *data);
    void (*on_trace)(kiln_job *job, const struct kiln_trace *trace, void *data);
};

/* As job_create, but for the kind and its state. */
int records_start(kiln_sandbox *sandbox, const struct start *start, struct job_setup setup,
                  struct record_callbacks callbacks, kiln_job **job, struct error *err);
