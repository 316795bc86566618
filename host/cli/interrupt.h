/* The signals that ask kiln to end: SIGHUP, SIGINT, SIGQUIT and SIGTERM. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define INTERRUPT_COUNT 4
extern const int interrupt_signals[INTERRUPT_COUNT];

/* For the time before the loop runs: `handler` is a real signal handler. */
void interrupt_catch_early(void (*handler)(int signal));

/* Offers the first signal to `forward`, on the loop, which returns whether a job took it. It may be NULL. */
void interrupt_catch(bool (*forward)(int signal, void *data), void *data, uint64_t grace_ms);

/* The first signal that came, or 0. */
int interrupt_received(void);
/* Whether to stop waiting: no job took the signal, or its grace has passed, or a second one came. */
bool interrupt_is_urgent(void);
