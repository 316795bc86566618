/* A shell in a sandbox of the server's, which can be left and found again. */
#pragma once

#include "host/cli/settings.h"

/* Goes back to the sandbox's shell, or starts one with `argv`. Returns the exit status. */
int lasting_shell_run(struct settings *settings, const char *sandbox, const char *const *argv);
