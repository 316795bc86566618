/* The namespaces that gVisor runs in. An image's files have many owners, so these have 65,536 user and group
 * ids: an ordinary user's own and subordinate ones, and for root a range that nothing else has. */
#pragma once

#include "protocol/base/error.h"

#define NOBODY 65534

/* Makes a folder, if it is not there, that belongs to the namespaces' root. */
int ids_make_folder(const char *path, struct error *err);
/* Runs a function as PID 1 of new namespaces, and returns its exit status. It has all capabilities there, and
 * still the caller's own id... */
int ids_run(int (*inside)(void), struct error *err);
/* ...until it calls this. */
int ids_become_root(struct error *err);
