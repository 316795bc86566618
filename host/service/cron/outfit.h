/* What a schedule's sandboxes are to be, and whether this server can make such a one. */
#pragma once

#include "host/service/tenant.h"

/* A sandbox outlives its command's timeout by this, so that it is the timeout that ends the command. Its
 * lifetime is what holds while no server runs. */
#define LIFETIME_MARGIN_MS 5000

/* The wishes borrow from the diary. Fails if the operator does not allow them. */
int outfit_wishes(const struct service *service, const json_t *diary, struct wishes *wishes,
                  struct error *err);
/* For a new schedule: finds now what would fail each of its runs. `done` may run before this returns. */
void outfit_vet(struct service *service, const json_t *diary, custody_done *done, void *data);
