/* What the command line permits the sandboxes of a command that needs no server, checked before any starts.
 */
#pragma once

#include "host/cli/settings.h"
#include "host/store/grant.h"

/* A zeroed one can be freed. */
struct permit {
    const struct settings *settings;
    struct network_plan plan; /* with the secrets' hosts among its rules */
    struct words leased;      /* names */
    uint64_t lease_ms[GRANT_MOST_SECRETS];
    struct words variables; /* which the settings borrow */
};

/* Blocks. Adds the bridge and the placeholders to the settings. Free the permit even if this fails. */
int permit_make(struct permit *permit, struct settings *settings, struct error *err);
/* The same for sandboxes of a server's, whose secrets only that can look up. */
int permit_make_for_server(struct permit *permit, struct settings *settings, struct error *err);
void permit_free(struct permit *permit);
