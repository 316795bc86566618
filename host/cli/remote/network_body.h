/* The options for a network and for leases, as the server's routes take them. */
#pragma once

#include "host/cli/remote/body.h"
#include "host/cli/settings.h"

/* Adds those of the plan's lists that are not empty. */
void network_body_lists(struct body *body, const struct network_plan *plan);
/* For a new sandbox, and for a new job. */
int network_body_describe(struct body *body, const struct settings *settings, struct error *err);
int network_body_leases(struct body *body, const struct settings *settings, struct error *err);
