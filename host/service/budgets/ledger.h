/* The ledger: what each key has used, by UTC day, and whether its budget allows more. */
#pragma once

#include "host/service/service.h"
#include "host/store/budgets.h"

#define DAY_MS (24 * 3600 * 1000LL)
#define BUDGET_KIND "budget" /* of audit events */

/* Blocks. Close and free it even if this fails. */
int ledger_open(struct service *service, struct error *err);
/* Puts it on file for the last time. */
void ledger_close(struct service *service);
void ledger_free(struct ledger *ledger);
/* Has it put on file, now or after the write that is under way. */
void ledger_store(struct service *service);

/* Fails with EOVER_BUDGET if the key has used up something that it gets each day, and with EAGAIN if it may
 * not run `more` sandboxes beside those that it has. */
int ledger_check(struct service *service, const char *key, uint64_t more, struct error *err);
/* The first of those checks alone, for work that is under way. */
int ledger_check_day(struct service *service, const char *key, struct error *err);
/* Reads the file again if it has changed. */
void ledger_refresh_budgets(struct service *service);
/* Adds to the key's count of sandboxes that run, or are about to. */
void ledger_count(struct service *service, const char *key, int64_t change);
/* Spreads an amount of CPU time, memory or egress, and its cost, over the time from `since_ms` to `until_ms`.
 */
void ledger_charge(struct service *service, const char *key, enum measure measure, double amount,
                   int64_t since_ms, int64_t until_ms);
/* Gives the alerts that are due for the key. */
void ledger_review(struct service *service, const char *key, const char *owner);

/* When budgets next begin again, in milliseconds since 1970. */
int64_t ledger_reset_ms(void);
/* {day, resets, prices, keys: [{name, owner, state, used, limits}]}, with the keys that `viewer`, an owner,
 * may see. `day` is YYYY-MM-DD, or NULL for today. Returns NULL on failure. */
json_t *ledger_report(struct service *service, const char *viewer, const char *day, struct error *err);

/* ---- For a cluster ---- */

/* A new document of this node's own use today, or NULL:
 * {format, day, keys: {NAME: {sandboxes, cpu_seconds, memory_gib_hours, egress_bytes, cost}}}. */
json_t *ledger_export(const struct service *service);
/* `exports` is an array of the other nodes' documents, and is lent. It replaces the last one, and counts
 * toward every limit and in reports. Of a document from another day, only `sandboxes` counts. */
void ledger_import_others(struct service *service, json_t *exports);
