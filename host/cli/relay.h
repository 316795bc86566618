/* Connects a job to kiln's own stdin, stdout and stderr. There is one of each, so this serves one job. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <kiln.h>

/* How to reach the job, which is the library's or a server's. */
struct relay_calls {
    size_t (*write)(void *job, struct bytes input); /* returns how much there was room for */
    void (*close_input)(void *job);
    void (*resize)(void *job, uint32_t rows, uint32_t columns);
    void (*hold)(void *job, enum kiln_output output, bool is_held); /* NULL to go by relay_is_full */
    void (*cancel)(void *job);
};

/* From here on, kiln's own words are queued too: let the outlets drain before exiting. */
int relay_open(struct error *err);

/* For when the job has started, and when it has ended. Output alone needs neither. */
void relay_start(const struct relay_calls *calls, void *job, bool on_terminal);
void relay_stop(void);

void relay_output(enum kiln_output from, struct bytes output);
bool relay_is_full(void);
/* For when there is room again after a short write. */
void relay_feed(void);

/* Records that input or output could not be passed on, and cancels the job if it still runs. */
void relay_fail(const struct error *err);
bool relay_has_failed(void);
/* True, once, after such a failure; EPIPE means that a reader has left. */
bool relay_take_failure(struct error *err);
