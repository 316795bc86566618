/* gVisor's terminals raise no signal for a new size, older ones none for a key either, and only a process of
 * the session is told which group is in the foreground. So there each terminal's session has a small process
 * that signals that group for the supervisor. It takes its orders from a pipe, and ends with that.
 */
#pragma once

#include "protocol/base/buffer.h"

/* In a child that has its terminal as stdin. */
void ringer_start(int pipe_fd);

/* In the supervisor. */
void ringer_ring(int pipe_fd, int number);
/* The same for a key that ringer_find_key has found, which is also echoed. */
void ringer_ring_for_key(int pipe_fd, int number, uint8_t key);
/* Returns how many of the keys come before the first that stands for a signal, which is then in `number`. */
size_t ringer_find_key(int terminal_fd, struct bytes keys, int *number);
