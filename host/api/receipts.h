/* Receipts: what came of each call that had an Idempotency-Key, so that a repeat makes nothing new. They are
 * per owner, and outlive the server. A call that failed leaves none, and may be tried again. */
#pragma once

#include "host/store/clerk.h"
#include "protocol/base/list.h"

struct call;

struct receipts {
    struct clerk *clerk;
    void *by_id;         /* a tsearch tree */
    struct list settled; /* oldest first */
    size_t count, bytes; /* of those */
};

/* Blocks. A zeroed one may be closed too. */
int receipts_open(struct receipts *receipts, struct clerk *clerk, struct error *err);
void receipts_close(struct receipts *receipts);

/* Goes on unless the call is a repeat. That is answered as the first was, once the first has been. */
void receipt_consult(struct call *call, void (*then)(struct call *call));
/* Notes the call's outcome, if it is a first. `reply` is borrowed, and may be NULL. */
void receipt_settle(struct call *call, int status, const json_t *reply);
