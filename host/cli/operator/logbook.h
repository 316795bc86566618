/* The audit log, for a command that adds to it without a server. Nothing here fails the command: what cannot
 * be logged costs one warning. */
#pragma once

#include "host/cli/settings.h"
#include "host/store/audit.h"

/* A zeroed one takes events and drops them. */
struct logbook {
    struct clerk *clerk;
    char actor[64];
    struct error failure; /* the first */
    bool is_synced;
};

void logbook_open(struct logbook *logbook, const char *home);
/* Records the event as the local user's deed. */
void logbook_record(struct logbook *logbook, struct audit_event event);
/* Waits a few seconds at most for all to be written. Not for use inside a callback. */
void logbook_close(struct logbook *logbook, bool is_quiet);

/* For a server. Other commands prune the log too, and must not do that by kiln.conf while the server's
 * command line says to keep more. */
int logbook_leave_limits(const char *home, const struct settings *settled, struct error *err);
