/* The options that say what a served sandbox is to be, which `kiln create` and `kiln cron add` share. */
#pragma once

#include "host/cli/remote/body.h"
#include "host/cli/settings.h"

/* --env, --metadata and --trace; and --allow, --network and --deny. */
extern const struct option_group settings_served, settings_served_network;

/* Adds those, and the options for its image, its size, its volumes and its secrets. */
int sandbox_body_describe(struct body *body, const struct settings *settings, struct error *err);
