/* Carries bytes both ways between two streams, each way at its reader's pace and to its own end. */
#pragma once

#include "host/http/stream.h"

/* Call this on each turn of either. Returns false once nothing more can pass, and both should be closed. */
bool splice_turn(struct stream *one, struct stream *other);
