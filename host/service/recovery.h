/* Takes over what an earlier server left in the home, by holding its documents against what is there. */
#pragma once

#include "host/service/service.h"

/* Blocks to read the home. on_recovered follows on the loop. */
int recovery_begin(struct service *service, struct error *err);
