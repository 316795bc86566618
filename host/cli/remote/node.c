#include "host/cli/remote/commands.h"

const struct command command_node = {.path = "kiln node",
                                     .summary = "List the nodes of a cluster, or drain one"};
