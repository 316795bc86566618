/* What the options of the operator's commands set: `kiln serve`, `kiln key` and `kiln audit`. */
#pragma once

#include "host/cli/options.h"

struct operator_settings {
    const char *config;
};
