/* Writes the head of a guest's request anew, with the secrets in it. */
#pragma once

#include "host/notary/binding.h"
#include "host/notary/terms.h"

#define MAX_FILLED_HEAD_BYTES (256 * KIB)

struct head {
    const char *method;
    unsigned minor_version;
    struct bytes texts; /* the target, and each header's name and value, each ended by a NUL */
    bool is_last;       /* on its connection */
};

/* Appends it to `out`. If the request is refused, nothing is added, and the error's code is an HTTP status.
 */
int head_write(const struct head *head, const struct terms *terms, const struct place *place,
               struct buffer *out, struct error *err);

/* Whether anything would be added to some request to this place. */
bool terms_apply(const struct terms *terms, const struct place *place);
