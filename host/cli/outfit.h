/* One sandbox's network, secrets and leases, as a permit has them, from its start to their revocation. */
#pragma once

#include "host/cli/operator/logbook.h"
#include "host/cli/permit.h"
#include "host/store/refusals.h"

#define OUTFIT_TOO_LATE (&(const struct error){ESHUTDOWN, "the VM ended before its secrets were ready", ""})

/* Set the first seven members, and zero the rest. It must stay where it is until it is closed. */
struct outfit {
    const struct permit *permit;
    struct logbook *logbook; /* must last until all are revoked */
    bool runs_cells;
    const char *user;                                          /* theirs; read only until it is ready */
    void (*make_way)(void);                                    /* before words on stderr; may be NULL */
    void (*on_ready)(void *data, const struct error *failure); /* may be NULL */
    void *data;

    bool is_pending;
    struct error failure; /* its code is 0 if there is none */
    struct kiln_lease leases[GRANT_MOST_SECRETS + 1];
    struct words cell_env; /* the settings' variables, and those of the leases */
    struct refusals refusals;

    /* Private. */
    kiln_sandbox *sandbox;
    char id[64];
    const char *home;
    struct grant *secrets, *lent;
    struct buffer held_paths;
    struct alarm *patience;
};

/* For right after the sandbox was made. Unless it fails, and if `is_pending` is then set, on_ready follows
 * once. Run no job of the user's before that. */
int outfit_open(struct outfit *outfit, kiln_broker *broker, kiln_sandbox *sandbox, struct error *err);
/* For the sandbox's on_end, unless that closes it. If it was pending, it fails. */
void outfit_note_end(struct outfit *outfit);
/* For when the sandbox has ended. Starts the revocations, calls nothing back, and leaves it zeroed. */
void outfit_close(struct outfit *outfit);
/* A condition for await. */
bool outfits_are_revoked(const void *unused);

/* For a job's options. */
const struct kiln_lease *outfit_leases(const struct outfit *outfit);
