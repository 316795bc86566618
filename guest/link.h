/* The guest's end of the link: accepts connections, and lets the newest that knows the secret drive. */
#pragma once

#include "guest/platform.h"

int link_open(const struct platform *platform, struct error *err);
