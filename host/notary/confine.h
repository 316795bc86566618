/* The seccomp filter under which a notary runs. */
#pragma once

#include "protocol/base/error.h"

/* From here on the process can only compute, and move bytes between descriptors that it has or is given. */
int notary_confine(struct error *err);
