/* Finds the name that someone most likely meant. */
#pragma once

#include <stddef.h>

/* Set `typed`, zero the rest, and offer every name. */
struct suggestion {
    const char *typed;
    const char *best; /* NULL while nothing is close */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *name);
