/* A caller's secrets and headers, checked, and written down for a notary. No error here shows a value. */
#pragma once

#include "host/notary/binding.h"
#include "protocol/base/buffer.h"
#include <kiln.h>

/* Zero it to begin. */
struct charter {
    struct buffer terms;    /* the frame */
    struct buffer bindings; /* an array of them; empty if there is nothing for a notary to do */
};

/* The options must have a seed. */
int charter_write(struct charter *charter, const struct kiln_secrets_options *options, struct error *err);
bool charter_covers(const struct charter *charter, const char *name, uint16_t port);
void charter_free(struct charter *charter);

int check_secret(const char *name, const char *value, struct error *err);
