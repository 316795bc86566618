/* Copies into or out of a sandbox, checked as far as the host can before any VM starts. */
#pragma once

#include "host/cli/copy_spec.h"
#include "host/cli/options.h"

enum copy_direction { COPY_PUT, COPY_GET };

struct planned_copy {
    enum copy_direction direction;
    const char *text; /* as it was typed */
    char *guest_path;
    char *host_path;         /* resolved, so that no symlink made later can lead it elsewhere */
    uint64_t bytes, entries; /* what a put has to move */
};

/* Completes a copy that has its direction, with paths that it takes from the spec. Free it after a failure
 * too. */
int planned_copy_make(struct planned_copy *copy, struct copy_spec *spec, struct error *err);
void planned_copy_free(struct planned_copy *copy);

struct copy_plan {
    struct planned_copy *copies;
    size_t count;
};

/* The plan is to be freed after a failure too. */
int copy_plan_make(struct copy_plan *plan, enum copy_direction direction, const struct words *texts,
                   struct error *err);
void copy_plan_free(struct copy_plan *plan);

/* Says in the error which copy it is about, and returns -1. */
int copy_plan_blame(const struct planned_copy *copy, struct error *err);
