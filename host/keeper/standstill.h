/* Holds all of the keeper's descendants still by signals, for a sandbox that has no VMM to ask.
 *
 * gVisor stops, traces and continues processes of its own, and dies if it finds one otherwise than it left
 * it. So each parent is stopped before its children and continued after them, one that is stopped already is
 * left alone, and one that is traced is continued by its tracer. */
#pragma once

#include "protocol/base/error.h"

int standstill_begin(struct error *err);
/* Does nothing if none has begun. */
void standstill_end(void);
