/* What a sandbox costs the host in memory. */
#pragma once

#include <sys/types.h>

/* Stores up to `most` children of a process, and returns how many. */
size_t children_of(pid_t parent, pid_t *children, size_t most);
/* The proportional set size of a keeper and all below it, with each of their memory files counted once and
 * whole, whether or not it is mapped. */
double footprint_mib(pid_t keeper);
