/* The options for a sandbox's network and secrets, and what they come to for libkiln. */
#pragma once

#include "host/cli/options.h"
#include <kiln.h>

/* As they were typed. Each word of a list may hold several, with commas between them. */
struct network_choices {
    struct words allow, deny;
    const char *mode; /* none, nat or bridge:NAME */
    const char *resolver, *proxy, *authority;
    uint64_t max_connections, max_bytes;
    struct words secrets, leases;
};

extern const struct option_group settings_network, /* --allow, --deny, --network */
    settings_dialling, /* --resolver, --proxy, --max-connections, --max-traffic, --ca-file */
    settings_secrets,  /* --secret */
    settings_leases;   /* --lease */

/* All of them, for a command that makes its own sandboxes. */
#define NETWORK_OPTIONS &settings_network, &settings_dialling, &settings_secrets, &settings_leases

void network_choices_free(struct network_choices *choices);

/* A zeroed one can be freed. It borrows from the choices. */
struct network_plan {
    struct words allow, deny; /* one rule each; nat is the rule "*" */
    struct words secrets;     /* one name each */
    const char *bridge;       /* or NULL */
    /* With the rules, the resolver, the proxy and the limits, and no callbacks. */
    struct kiln_network_options options;
};

/* Refuses what is not well formed, naming the option. Free the plan even then. */
int network_plan_make(struct network_plan *plan, const struct network_choices *choices, struct error *err);
int network_plan_allow(struct network_plan *plan, const char *rule, struct error *err);
void network_plan_free(struct network_plan *plan);

/* Blocks. Finds what libkiln would refuse only once a sandbox has started. */
int network_check_authority(const char *path, struct error *err);
