/* The system call filter of every jail. What runs inside narrows it further. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

/* Returns a descriptor that holds the filter, as bubblewrap's --seccomp wants it.
 *
 * QEMU before 8.2 opens its memory's file for writing even to map it privately, and must not be able to write
 * one that other VMs run from. With `opens_stdin_to_write`, an open with no flag but O_RDWR, which QEMU makes
 * only for that, is not carried out, and gives descriptor 0. */
int filter_create(bool opens_stdin_to_write, struct error *err);
