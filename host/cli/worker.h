/* Threads that do blocking I/O for the loop.
 *
 * kiln's stdio is shared with other processes. Making it non-blocking would break them, for good if kiln were
 * killed, and epoll does not take files anyway. So each descriptor gets a thread that may block. Nothing can
 * be relied on to unblock it, so it is never joined: it and its memory last until the program exits. */
#pragma once

#include "protocol/base/error.h"
#include <uv.h>

/* Runs `work` on a thread that takes no signals. Sending to `wake` calls `on_wake` on the loop; that does not
 * keep the loop running. */
int worker_start(void *(*work)(void *), void *data, uv_async_t *wake, uv_async_cb on_wake, struct error *err);
