/* What the options of `kiln map` set. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct map_choices {
    const char *function, *journal, *artifacts;
    uint64_t concurrency, per_sandbox, retries, kept_output_bytes;
    bool with_settings, is_ordered, resumes, retries_failed, uses_server;
};
