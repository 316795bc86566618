/* `kiln shell`: opens a login shell in a sandbox of its own. */
#include "host/cli/command.h"
#include "host/cli/one_shot.h"

static int run_shell(struct settings *settings, char **operands) {
    (void)operands;
    static const char *const argv[] = {"sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l",
                                       NULL};
    settings->terminal = true;
    return one_shot_run(settings, argv);
}

const struct command command_shell = {
    .path = "kiln shell",
    .summary = "Open a shell in a new microVM",
    .details = "The shell is bash, or sh in an image without it. The VM and its files go when the\n"
               "shell ends; keep some with --get. `kiln help run` explains the options' values.\n",
    .options = settings_one_shot,
    .run = run_shell,
};
