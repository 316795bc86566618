/* What the rest of the broker has to do with cells. */
#pragma once

#include "host/broker/sandbox.h"

/* For a sandbox whose image is known, and that has no jobs yet. A template holds its warm runners under job
 * ids that every copy must leave free. */
void cells_reserve_ids(kiln_sandbox *sandbox);
/* Runs one of the image's warm cells, unseen by later cells. */
int cells_warm(kiln_sandbox *sandbox, const struct kiln_cell_options *options, struct error *err);

/* Makes the contexts of the runners that came with the VM. */
void cells_inherit(kiln_sandbox *sandbox);
/* Does all that is due, the caller's callbacks included. */
void cells_serve(kiln_sandbox *sandbox);
void cells_free(kiln_sandbox *sandbox);
