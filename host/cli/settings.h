/* All that options can set. Commands pick whole groups, so an option means the same wherever it appears. */
#pragma once

#include "host/cli/map/choices.h"
#include "host/cli/mounts.h"
#include "host/cli/network.h"
#include "host/cli/operator/choices.h"
#include "host/cli/options.h"
#include "host/cli/precheck.h"
#include "host/cli/remote/choices.h"
#include "host/cli/remote/cron_choices.h"
#include <kiln.h>

#define BACKEND_HELP "auto, firecracker, qemu, qemu-kvm, qemu-tcg, qemu-vhost or gvisor"
#define DEFAULT_GRACE_MS 10000
#define SIGNAL_GRACE_MS 3000 /* someone is waiting, so this default is shorter */

/* Of `kiln secret set`. */
struct secret_choices {
    struct words hosts;
    const char *header, *file, *fetch, *revoke;
};

/* Of `kiln image`. */
struct image_choices {
    const char *tag, *file, *target, *start, *ready, *login;
    struct words arguments;
    uint64_t unused_ms;
    bool no_cache, pull, plain_http;
};

struct settings {
    struct kiln_sandbox_options sandbox;
    bool cold;
    char devices[256]; /* what sandbox.devices points to */
    uint64_t start_wait_ms;
    const char *attach, *kill_command, *secret_file;
    struct mount_choices mounts;
    uint64_t volume_bytes;
    const char *volume_owner;
    struct network_choices network;
    struct secret_choices secret;
    struct image_choices image;
    struct map_choices map;
    struct operator_choices operating;
    struct remote_choices remote;
    struct cron_choices cron;

    struct kiln_job_options job;
    struct words env; /* "NAME=value", one for each name */
    bool terminal;

    const char *language, *figures;
    struct precheck precheck;

    struct words puts, gets;
    const char *report, *output;
    bool service;
    bool traces, skips_audit;
    bool quiet, json, help, man, version;

    struct words given; /* the names of the options on the command line */
};

/* For the rows of a group. */
#define INTO(field, how) .store = (how), .offset = offsetof(struct settings, field)
#define FLAG(field) INTO(field, option_flag)
#define TEXT(field) INTO(field, option_text)
#define PATH(field) TEXT(field), .is_path = true
#define NUMBER(field, parser, floor) INTO(field, option_quantity), .quantity = (parser), .least = (floor)
#define BY_DEFAULT(help, value) help " (default: " value ")", .fallback = (value)

option_store settings_store_variable; /* struct words; NAME=VALUE, or NAME for the host's value */

extern const struct option_group settings_sandbox, settings_machine, settings_own, settings_job,
    settings_limits, settings_copies, settings_audit, settings_reporting, settings_quiet, settings_json,
    settings_help, settings_version, settings_bake;

/* The groups of a command that runs one job in a sandbox of its own. */
extern const struct option_group *const settings_one_shot[];

/* For a command that runs a job: refuses options that make no sense together, and adds what they imply. */
int settings_complete(struct settings *settings, struct error *err);

/* For an option whose 0 differs from its default. */
bool settings_has(const struct settings *settings, const char *option);

void settings_free(struct settings *settings);
