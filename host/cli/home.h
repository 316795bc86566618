/* The folder that holds kiln's state, for commands that start no sandbox. */
#pragma once

#include "protocol/base/error.h"
#include <limits.h>

/* It need not exist yet. */
int home_find(char home[static PATH_MAX], struct error *err);
