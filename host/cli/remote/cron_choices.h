/* What the options of `kiln cron` set. */
#pragma once

#include <stdint.h>

struct cron_choices {
    const char *zone;
    uint64_t retries, retry_delay_ms, catch_up_ms;
};
