/* File operations inside one volume, which is their root folder. They run as root. */
#pragma once

#include "guest/workers/workers.h"

/* Does the operation of a start that has a `mount`. */
worker work_in_volume;
