/* Where a server is, and the key to it. */
#pragma once

#include "protocol/base/error.h"
#include <limits.h>
#include <stdint.h>

#define SERVER_FILE_FORMAT 1

/* There is nothing to free. */
struct whereabouts {
    char url[1024]; /* with no slash at its end */
    char key[256];
    char certificate[PATH_MAX]; /* a PEM file to trust; empty if there is none */
};

/* By KILN_URL, KILN_API_KEY and KILN_CERTIFICATE, and for what they leave open by the home's files.
 * Unless `wait_ms` is 0, this blocks that long for a server to appear, and then for as long as that one takes
 * to start. Fails with ECONNREFUSED if none serves. */
int whereabouts_find(struct whereabouts *where, uint64_t wait_ms, struct error *err);

/* The same by a home's files alone. */
int whereabouts_of_home(struct whereabouts *where, const char *home, uint64_t wait_ms, struct error *err);
