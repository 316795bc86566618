/* Which volumes a new VM gets: those that its options name, or those of its snapshot. */
#pragma once

#include "host/broker/blueprint.h"

/* Without looking for the volumes. */
int mounts_check(const struct kiln_sandbox_options *options, struct error *err);
/* For a blueprint that has its snapshot and its flags. */
int mounts_choose(struct blueprint *blueprint, const struct paths *paths,
                  const struct kiln_sandbox_options *options, struct error *err);
