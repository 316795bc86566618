/* Names what keeps a user from the user namespaces that jails and image builds need.
 * Both functions read the machine's settings below the folder `root_fd`. */
#pragma once

#include "protocol/base/error.h"

/* Adds the remedy to the error of a jail that did not start. */
void namespaces_name_remedy(int root_fd, const char *helpers, struct error *err);

/* Fails, with the remedy, unless `user` has the subordinate ids that building an image without root takes. */
int namespaces_check_ids(int root_fd, const char *user, struct error *err);
