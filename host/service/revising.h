/* Keeps running tenants in step with their licences, and with the store of secrets. */
#pragma once

#include "host/service/order.h"

/* Watches the store, which `kiln secret` changes behind the server's back. */
int revising_open(struct service *service, struct error *err);
void revising_close(struct service *service);

/* Has each of the owner's running tenants, or with NULL everyone's, take its secrets as they now are. `done`,
 * which may be NULL, runs exactly once, and maybe before this returns. */
void tenants_review(struct service *service, const char *owner, void (*done)(void *data), void *data);
/* The same for one, which also gets its network if it has none yet. */
void tenant_review(struct tenant *tenant, void (*done)(void *data), void *data);
