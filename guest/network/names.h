/* Gives each name a made-up address, so that a connection tells which name it is for. The table is the
 * guest's, and so goes into snapshots together with the programs that remember those addresses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* 0 when out of memory. */
uint32_t names_address_of(const char *name);
bool names_cover(uint32_t ip4);
/* NULL if it stands for none, or no longer does. */
const char *names_at(uint32_t ip4);
