/* The pre-check of Python cells, as the command line and the config file ask for it. */
#pragma once

#include "host/cli/options.h"
#include <kiln.h>

struct precheck {
    bool is_on;                  /* with the usual lists in place of those that are not given */
    const char *modules, *calls; /* with commas between the names */
    struct words lists[2];       /* the same, once settled */
};

extern const struct option_group settings_precheck;

/* Refuses a name that is not Python's. */
int precheck_settle(struct precheck *precheck, struct error *err);
/* The cell borrows the lists. */
void precheck_apply(const struct precheck *precheck, struct kiln_cell_options *cell);
void precheck_free(struct precheck *precheck);
