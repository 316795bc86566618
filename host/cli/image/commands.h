/* The subcommands of `kiln image` that kiln-build carries out. */
#pragma once

#include "host/cli/command.h"

extern const struct command command_image_build, command_image_import, command_image_commit, command_image_ls,
    command_image_rm, command_image_prune, command_image_export;
