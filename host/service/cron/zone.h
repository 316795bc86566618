/* Time zones, read from the system's tzdata. libc has only the one zone that TZ names for the whole process,
 * which other threads read. Times here are seconds since 1970. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <stdint.h>

#define NEVER INT64_MAX
#define DAY_S (24 * 3600LL)

struct zone;

/* A stretch of time in which the clocks are not changed. */
struct stretch {
    int64_t since, until; /* INT64_MIN and NEVER where it has no end */
    int64_t offset_s;     /* ahead of UTC */
};

/* By its IANA name; "UTC" needs no file. Both return NULL on failure, and else what the caller frees. */
struct zone *zone_load(const char *name, struct error *err);
struct zone *zone_parse(struct bytes tzif, struct error *err);

struct stretch zone_stretch_at(const struct zone *zone, int64_t time);
