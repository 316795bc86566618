/* What the options of `kiln cron` set. */
#pragma once

struct cron_choices {
    const char *zone;
};
