/* The system call filter of every jail. What runs inside narrows it further. */
#pragma once

#include "protocol/base/error.h"

/* Returns a descriptor that holds the filter, as bubblewrap's --seccomp wants it. */
int filter_create(struct error *err);
