/* The secrets that one sandbox is given: read from the store, fetched by their commands, and at the end
 * revoked by theirs. Nothing here blocks the loop. */
#pragma once

#include "host/store/clerk.h"
#include <kiln.h>

#define GRANT_MOST_SECRETS 64

struct grant;

struct grant_options {
    const char *home, *owner;
    const char *sandbox;      /* commands get it as KILN_SANDBOX; may be NULL */
    const char *const *names; /* what stands in their placeholders; ends with NULL */
    /* Runs once and later, unless the grant is closed first. ENOENT stands for a name that the owner lacks.
     */
    void (*on_ready)(void *data, const struct error *failure);
    void *data;
};

/* Copies the options. A grant that was opened must be closed, also after a failure. */
int grant_open(uv_loop_t *loop, const struct grant_options *options, struct grant **opened,
               struct error *err);

/* Once it is ready, for kiln_secrets_set: a secret for each name, spelt as it was asked for, and the headers
 * that they bring. Both last until it is closed. */
const struct kiln_secret *grant_secrets(const struct grant *grant);
const struct kiln_header *grant_headers(const struct grant *grant);
/* Gives each value to audit_mask. */
void grant_mask_audit(const struct grant *grant, struct clerk *clerk, const char *sandbox);
/* In place of that, if the guest is to hold them. `clerk` may be NULL. */
void grant_mask_lent(struct grant *grant, struct clerk *clerk, const char *sandbox);

/* Lets a fetch that is under way finish, revokes all that were fetched, and frees the grant; the loop keeps
 * running until then. `done`, which may be NULL, gets the first failure to revoke. It runs exactly once, and
 * from inside this call if there is nothing to wait for. `grant` may be NULL. */
void grant_close(struct grant *grant, void (*done)(void *data, const struct error *failure), void *data);

/* Starts to revoke what processes that were killed had fetched, and blocks to find that. Returns for how many
 * secrets; `done` runs once for each. */
size_t grants_settle_orphans(uv_loop_t *loop, const char *home,
                             void (*done)(void *data, const struct error *failure), void *data);

/* Masks the values of all grants that are open in this process, for its own log and errors. Only for the
 * loop's thread. */
void grants_mask_text(char *text);
