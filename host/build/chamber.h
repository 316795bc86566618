/* The VM in which one step of a build happens. Each call blocks. */
#pragma once

#include "host/build/members.h"
#include "host/build/stack.h"

struct chamber {
    struct build *build;
    kiln_sandbox *sandbox; /* until it has ended */
    bool is_settled;       /* it is ready, or has ended */
    struct error ending;
    uint64_t max_bytes; /* that it may send */
};

/* Close the chamber even if these fail. The first boots a stack, with the build's network. */
int chamber_open(struct chamber *chamber, struct build *build, const struct stack *stack, struct error *err);
/* Sets the options' callbacks and back end itself. */
int chamber_open_as(struct chamber *chamber, struct build *build, struct kiln_sandbox_options options,
                    struct error *err);
void chamber_close(struct chamber *chamber);

/* Tells its output, and fails unless it succeeds. */
int chamber_run(struct chamber *chamber, struct kiln_job_options options, struct error *err);
/* With no source, it only makes the destination's folders. `digest` may be NULL. */
int chamber_place(struct chamber *chamber, const struct place *place, const struct source *source,
                  struct digest *digest, struct error *err);
int chamber_gather(struct chamber *chamber, const char *pattern, struct sink *sink, struct error *err);
/* A source's `pour`, for a chamber: all that differs from its image. */
int pour_changes(const void *data, struct sink *sink, struct error *err);
