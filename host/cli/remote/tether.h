/* Ties this program to a job on the server: its stdio, its terminal, its signals and its exit status. */
#pragma once

#include "host/cli/remote/call.h"
#include "host/cli/settings.h"

enum tether_kind {
    TETHER_COMMAND,   /* the job gets our signals, and ends when we have to */
    TETHER_NEW_SHELL, /* the job runs on when we leave, which the detach keys ask for too */
    TETHER_OLD_SHELL, /* the same for one that was there before, and so has to redraw */
};

/* `request` is one for the job's events. Returns the exit status. It takes over the program's stdio and
 * signals, so it can be called only once. */
int tether_run(const struct settings *settings, enum tether_kind kind, const char *sandbox,
               struct request request);
