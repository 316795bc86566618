/* Has other programs trust the server's certificate, as well as those that they trust already. */
#pragma once

#include "protocol/base/error.h"
#include <limits.h>

/* `trusted` names a PEM file, or is NULL for the system's. If that lacks the certificate, `bundle` is a file
 * in the home, called `name`, that has both. */
int trust_extend(char bundle[static PATH_MAX], const char *trusted, const char *certificate, const char *name,
                 struct error *err);
