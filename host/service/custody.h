/* The values of a tenant's secrets, which the server holds while the tenant has a VM. */
#pragma once

#include "host/store/grant.h"
#include "host/store/secrets.h"

struct service;
struct tenant;

/* A zeroed one is empty. */
struct custody {
    struct grant *grant;
    json_t *listing; /* of the secrets in that, as they were when it was made */
};

typedef void custody_done(void *data, const struct error *failure);

/* As secrets_ask, with words for a client. Calls back exactly once, and maybe before it returns. */
void custody_ask(struct service *service, const struct secret_request *request, secrets_done *done,
                 void *data);

/* These two call back likewise. The first refuses a licence whose new parts use secrets that they may not. */
void custody_vet(struct tenant *tenant, json_t *licence, const json_t *earlier, custody_done *done,
                 void *data);
/* Gets those of the licence's secrets that exist, unless it has them as they are, and gives them to the
 * tenant's VM if there is one. After a failure all is as it was. Only for the tenant's order under way. */
void custody_renew(struct tenant *tenant, json_t *licence, custody_done *done, void *data);
/* Gives what it has to a new VM. */
int custody_install(struct tenant *tenant, struct error *err);
/* Takes them from the VM, if there is one, and revokes those that were fetched. */
void custody_end(struct tenant *tenant);

/* Revokes a grant of the tenant's, which may be NULL, and tells the operator of a failure. */
void custody_revoke(struct tenant *tenant, struct grant *grant);
/* Blocks. Starts to revoke what a server that crashed had fetched. */
void custody_settle_debts(struct service *service);
/* Blocks. For a tenant from an earlier server, before the output that its guest has kept is logged. */
void custody_recall_masks(struct tenant *tenant);
