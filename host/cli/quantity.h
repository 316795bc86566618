/* Numbers as people type them. On failure the error names the cause and shows a form that works. */
#pragma once

#include "protocol/base/error.h"
#include <stdint.h>

typedef int quantity_parser(const char *text, uint64_t *value, struct error *err);

quantity_parser quantity_count;  /* 4 */
quantity_parser quantity_bytes;  /* 4096, 512M, 512MiB, 1.5g; every unit is a power of 1024 */
quantity_parser quantity_rate;   /* bytes a second: a size, with or without "/s" */
quantity_parser quantity_ms;     /* 30, 30s, 500ms, 2m, 1h30m; a bare number is seconds */
quantity_parser quantity_signal; /* TERM, SIGTERM, term, 15 */
