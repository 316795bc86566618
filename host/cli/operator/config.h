/* Settles the server's settings. Each comes from the first of these that has it: the command line, a
 * template's section of kiln.conf, the top of that file, its default. */
#pragma once

#include "host/cli/operator/ceiling.h"
#include "host/cli/operator/ini.h"
#include "host/cli/settings.h"
#include <jansson.h>
#include <limits.h>

struct config {
    struct settings settled; /* borrows from the command line and from the rest of this */
    char path[PATH_MAX], domain[MOST_DOMAIN_BYTES + 1];
    struct ini file;
    struct words paths, templates; /* owned */
    struct ceiling ceiling;
};

/* A home need not have a kiln.conf. Free the config even if this fails. */
int config_load(struct config *config, const struct settings *typed, const char *home, struct error *err);
void config_free(struct config *config);

/* Each setting under its name, in milliseconds or bytes, and the templates' under "templates". */
json_t *config_describe(const struct config *config);
