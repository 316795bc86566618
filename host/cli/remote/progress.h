/* A copy's progress bar, on stderr. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PROGRESS_TICK_MS 100

/* Set `is_shown` and the total, and zero the rest. */
struct progress {
    bool is_shown;
    uint64_t total_bytes;   /* 0 if it is not known */
    uint64_t earlier_bytes; /* of copies that are done */
    uint64_t bytes, began_ms, drawn_ms;
};

/* Takes the bytes of the present copy, and draws at most once a tick. */
void progress_set(struct progress *progress, uint64_t bytes);
/* Draws the last state, and ends the line. */
void progress_end(struct progress *progress, bool is_complete);
