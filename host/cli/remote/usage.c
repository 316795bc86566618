#include "host/cli/remote/commands.h"

const struct command command_usage = {.path = "kiln usage",
                                      .summary = "Show what keys have used today, beside their budgets"};
