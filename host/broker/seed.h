/* A fork's seed: the short-lived snapshot that its copies start from, a few at a time. It is removed when the
 * source has been saved and the last copy has left it. */
#pragma once

#include "protocol/base/error.h"
#include <kiln.h>

struct seed;

/* The source has been saved; or it could not be, and the copies end. */
void seed_ripen(struct seed *seed, const struct error *failure);
/* The sandbox is ready, or has ended. Does nothing unless it is a copy with a seed. */
void seed_leave(kiln_sandbox *copy);
