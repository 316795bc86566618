/* What crosses the public interface: options coming in, and errors going out. */
#pragma once

#include "protocol/base/error.h"
#include <kiln.h>
#include <stdint.h>

/* Ten years: longer than anyone means, and short enough that sums of times cannot wrap. */
#define MAX_DURATION_MS (3650ULL * 24 * 3600 * 1000)

/* Copies a struct that begins with its size. What the caller's version of it lacks is zeroed, and what only
 * the caller's has must be zero. NULL selects all defaults. */
int options_copy(void *ours, size_t our_size, const void *theirs, struct error *err);

/* Points the options at copies of their strings, which are freed by freeing what this returns; or returns
 * NULL. */
char *options_keep_strings(struct kiln_sandbox_options *options);

int check_range(const char *what, uint64_t value, uint64_t least, uint64_t most, const char *unit,
                struct error *err);
int check_duration(const char *what, uint64_t ms, struct error *err);
int check_env(const char *const *env, struct error *err);

/* Escapes the text, which may hold a guest's or a user's bytes. `to` may be NULL. Returns -1. */
int error_export(const struct error *from, kiln_error *to);
