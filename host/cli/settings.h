/* All that options can set. Commands pick whole groups, so an option means the same wherever it appears. */
#pragma once

#include "host/cli/operator.h"
#include "host/cli/options.h"
#include <kiln.h>

struct settings {
    struct kiln_sandbox_options sandbox;
    bool cold;
    const char *attach, *kill_command, *secret_file;
    struct operator_settings operating;

    struct kiln_job_options job;
    struct words env; /* "NAME=value", one for each name */
    bool terminal;

    struct words puts, gets;
    const char *report, *output;
    bool service;
    bool quiet, json, help, version;
};

extern const struct option_group settings_sandbox, settings_job, settings_limits, settings_copies,
    settings_reporting, settings_json, settings_help, settings_version, settings_bake;

/* The groups of a command that runs one job in a sandbox of its own. */
extern const struct option_group *const settings_one_shot[];

/* For a command that runs a job: refuses options that make no sense together, and adds what they imply. */
int settings_complete(struct settings *settings, struct error *err);

void settings_free(struct settings *settings);
