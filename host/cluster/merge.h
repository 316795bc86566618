/* Merges a home's keys, budgets and secrets with the cluster's, record by record. All of this blocks.
 *
 * A record is named FILE/ID. One that has been removed is null in etcd, so that an etcd that has lost
 * everything, or a home that has lost a file, is filled again and empties nobody. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <stdint.h>

#define MERGED_FILE "cluster-merged.json"

struct merge {
    const char *home;
    json_t *theirs;       /* the cluster's records */
    json_t *merged;       /* the digest of each as of the last merge; NULL until that has been read */
    json_t *ours;         /* is filled with the records that have changed here */
    struct error trouble; /* with a file, which is then left alone */
    uint64_t remembered;  /* the digest of what MERGED_FILE has */
};

/* Changes when any of the files does, and again a tick later, as a second change may have hidden behind the
 * first. This one takes no time to speak of. */
uint64_t merge_stamp(const char *home);
void merge_run(struct merge *merge);
/* Once the cluster has taken one of ours. */
void merge_note_sent(struct merge *merge, const char *name, const json_t *record);
