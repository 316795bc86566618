/* Builds what a sandbox needs beside the loop, as that can take minutes. A build ends with the program. */
#pragma once

#include "protocol/base/error.h"
#include <kiln.h>

/* One at a time. What `options` points to must last as long as the program. */
int preparer_start(const struct kiln_sandbox_options *options, int progress_fd, struct error *err);
bool preparer_is_busy(void);
/* How the last build went. */
int preparer_conclude(struct error *err);
