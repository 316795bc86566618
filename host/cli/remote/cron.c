#include "host/cli/remote/commands.h"

const struct command command_cron = {.path = "kiln cron",
                                     .summary = "Run commands in fresh sandboxes, on a schedule"};
