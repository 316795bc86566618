/* A tenant's cells: run with its variables and under the operator's pre-check, and audited. */
#pragma once

#include "host/service/tenant.h"

struct cell_order {
    struct kiln_cell_options cell; /* but for its variables and the pre-check */
    json_t *env;                   /* for this cell alone: an object of strings, or NULL */
    const char *actor;
};

/* The tenant must be running, and is held until on_done has returned. */
int tenant_run_cell(struct tenant *tenant, const struct cell_order *order, kiln_cell **cell,
                    struct error *err);

/* As notices. */
void cells_tell_refusals(struct tenant *tenant);

/* Whether a cell has ended only because the tenant is no longer running; `err` then says why. */
bool tenant_explains_cell(struct tenant *tenant, const struct kiln_cell_result *result, struct error *err);
