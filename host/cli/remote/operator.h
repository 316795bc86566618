/* How a command shows a cluster that it is run by the operator. */
#pragma once

#include "host/cli/remote/call.h"
#include "host/cluster/seal.h"

/* Has the request carry the token, if this home has the cluster's key. The request borrows the seal. */
int operator_sign(struct request *request, struct seal *seal, struct error *err);
