/* Runs the loop until something has happened, so that a command's steps can be written one after another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define NO_DEADLINE UINT64_MAX

/* Returns whether the condition came true before the deadline, which is on monotonic_ms's clock.
 * Not for use inside a callback. */
bool await(bool (*condition)(const void *data), const void *data, uint64_t deadline_ms);
