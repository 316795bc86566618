/* The commands that go through the server. */
#pragma once

#include "host/cli/command.h"

extern const struct command command_port, command_network, command_create, command_ls, command_exec,
    command_logs, command_cp, command_stats, command_extend, command_pause, command_resume, command_snapshot,
    command_fork, command_kill, command_cron, command_usage, command_node;
