/* Fetches a URL into a file, following redirects. It blocks. */
#pragma once

#include "host/build/build.h"

#define MAX_URL_BYTES (8 * KIB)

struct download {
    const char *url;
    const char *accept, *authorization; /* may be NULL; the latter goes to the first host alone */
    bool obeys_rules;                   /* those of the build's network, at each hop */
    uint64_t max_bytes;
    int fd; /* is emptied first */

    int status;
    char challenge[2 * KIB]; /* the first host's WWW-Authenticate */
};

/* Succeeds if a whole reply came, whatever its status. EACCES stands for the rules. */
int download(struct build *build, struct download *request, struct error *err);
