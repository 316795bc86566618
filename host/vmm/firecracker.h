/* Which Firecracker kiln needs. */
#pragma once

#define FIRECRACKER_OLDEST "1.14" /* the first whose balloon takes reports of free pages */
#define FIRECRACKER_REMEDY                                                               \
    "get " FIRECRACKER_OLDEST                                                            \
    " or later from github.com/firecracker-microvm/firecracker/releases, and put it at " \
    "/usr/local/bin/firecracker, or set KILN_FIRECRACKER to it"
