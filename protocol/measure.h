/* Measures a msgpack value against the frame limits, allocating nothing. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"

/* Succeeds if the bytes are exactly one value, within FRAME_MAX_VALUES and FRAME_MAX_DEPTH. msgpack-c
 * allocates for a declared count before it reads an element, so only measured bytes may reach it. */
int measure_value(struct bytes value, struct error *err);
