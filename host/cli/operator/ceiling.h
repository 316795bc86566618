/* The operator's ceiling: the most that any sandbox of the server may reach. */
#pragma once

#include "host/cli/settings.h"

/* A zeroed one can be freed. */
struct ceiling {
    struct network_plan plan;
    struct words bridges;
};

/* Fills in the terms, which then borrow from the ceiling and the settings. */
int ceiling_settle(struct ceiling *ceiling, const struct settings *settings, struct terms *terms,
                   struct error *err);
void ceiling_free(struct ceiling *ceiling);

/* Blocks. What only a server that is about to start need look at. */
int ceiling_check_files(const struct terms *terms, struct error *err);
/* Says what a sandbox that asks for nothing gets. */
void ceiling_announce(const struct terms *terms);
