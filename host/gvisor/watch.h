/* Serves a running sandbox: hands it each connection, and enforces its sizes, which gVisor does not. */
#pragma once

#include "host/gvisor/runsc.h"

/* Returns runsc's exit status, or fails once the sandbox has to be ended. */
int watch_sandbox(const struct runsc *runsc, const struct plan *plan, struct error *err);
