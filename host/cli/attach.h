/* Drives a VM that someone else started, as --attach and its companions ask. */
#pragma once

#include "host/cli/settings.h"

/* Refuses options that make no sense with --attach, or without it. */
int attach_check(const struct settings *settings, struct error *err);

/* `options` gives the times and the callbacks. */
int attach_open(kiln_broker *broker, const struct settings *settings,
                const struct kiln_sandbox_options *options, kiln_sandbox **sandbox, struct error *err);

/* Call once the sandbox has ended: runs --kill-command if the VM has to be ended, or says so if there is
 * none. */
void attach_conclude(const struct settings *settings);
