/* `kiln shell`: opens a login shell, in a sandbox of its own or in one of the server's. */
#include "host/cli/command.h"
#include "host/cli/one_shot.h"
#include "host/cli/remote/detach_keys.h"
#include "host/cli/remote/lasting_shell.h"
#include "host/cli/say.h"

static const struct option_spec lasting_specs[] = {
    {"new", NULL, "start another shell, even if one is running", FLAG(remote.new_shell)},
    {0},
};
static const struct option_group lasting_shell = {"With an ID", lasting_specs};

static int check_options(const struct settings *settings, const char *id, struct error *err) {
    const struct option_group *const *with_id =
        OPTIONS(&settings_job, &settings_limits, &lasting_shell, &settings_reporting, &settings_quiet);
    const char *stray = options_find_stray(id ? with_id : settings_one_shot, &settings->given);
    if (!stray) return 0;
    error_format(err, EINVAL, "--%s is for a shell %s an ID", stray, id ? "without" : "with");
    return error_remedy(err, "see `kiln shell --help`");
}

static int run_shell(struct settings *settings, char **operands) {
    static const char *const argv[] = {"sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l",
                                       NULL};
    struct error err;
    if (check_options(settings, operands[0], &err) < 0) return say_failure(&err);
    settings->terminal = true;
    return operands[0] ? lasting_shell_run(settings, operands[0], argv) : one_shot_run(settings, argv);
}

const struct command command_shell = {
    .path = "kiln shell",
    .synonyms = SYNONYMS("attach", "connect", "ssh"),
    .operands = "[ID]",
    .summary = "Open a shell in a new microVM, or in a sandbox",
    .details = "The shell is bash, or sh in an image without it. Without an ID, the VM and its\n"
               "files go when the shell ends; keep some with --get. `kiln help run` explains the\n"
               "options' values.\n"
               "\n"
               "With an ID, " DETACH_KEYS " leaves the shell running, as does a hang-up, and the same\n"
               "command leads back to it. Only the options for the command then apply.\n",
    .options = OPTIONS(&settings_sandbox, &settings_mounts, &settings_machine, &settings_job,
                       &settings_limits, &settings_copies, NETWORK_OPTIONS, &settings_own, &settings_audit,
                       &lasting_shell, &settings_help, &settings_reporting, &settings_quiet),
    .most_operands = 1,
    .run = run_shell,
};
