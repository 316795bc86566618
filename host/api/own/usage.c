/* kiln's own route for what keys have used. */
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/service/budgets/ledger.h"

static void report_usage(struct call *call) {
    const char *day = NULL;
    struct error err;
    if (!read_query(call, FIELDS(TEXT("day", &day)))) return;
    json_t *report = ledger_report(call->service, call->caller.owner, day, &err);
    if (report)
        call_reply(call, 200, report);
    else
        call_fail(call, &err);
}

const struct route own_usage_routes[] = {
    {"GET", "/kiln/v1/usage", report_usage, .access = FOR_KEYS},
    {0},
};
