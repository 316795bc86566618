/* Writes to descriptors of any kind without ever blocking the loop. Outlets last until the program exits. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

struct outlet;

/* Descriptors that lead to the same place share one outlet, so what is written to them stays in order.
 * Returns NULL on failure. */
struct outlet *outlet_open(int fd, struct error *err);

/* Always takes everything: a caller with more to come stops while the outlet is full. */
void outlet_write(struct outlet *outlet, const void *bytes, size_t len);
bool outlet_is_full(struct outlet *outlet);
/* Whether the last byte queued was anything but a newline. */
bool outlet_is_mid_line(const struct outlet *outlet);
/* The errno of a failed write, or 0. After a failure all bytes are discarded. */
int outlet_failure(struct outlet *outlet);

bool outlets_are_drained(void);
/* Has `on_change` called on the loop when any outlet has made room, drained or failed. */
void outlets_watch(void (*on_change)(void));
