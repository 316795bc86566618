/* The rate of the host's time-stamp counter, which an emulated guest reads as its own. */
#pragma once

#include <stdint.h>

/* The first call in a process takes a millisecond. */
uint64_t tsc_khz(void);
