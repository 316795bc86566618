/* One command in a sandbox of its own, from the checks before it to the report after it. */
#pragma once

#include "host/cli/settings.h"

/* Returns the exit status. It takes over the program's stdio and signals, so it can be called only once. */
int one_shot_run(struct settings *settings, const char *const *argv);
