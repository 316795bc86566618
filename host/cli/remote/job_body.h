/* The request for a new job. */
#pragma once

#include "host/cli/remote/body.h"
#include "host/cli/settings.h"

/* Adds the command, and all that the options say of it. */
void job_body_describe(struct body *body, const struct settings *settings, const char *const *argv);
