/* E2B's routes for templates. */
#include "host/api/call.h"
#include "host/api/router.h"
#include "host/service/keepsakes.h"

static void on_snapshot_removed(void *data, const struct error *failure) {
    struct call *call = data;
    if (failure)
        call_fail(call, failure);
    else
        call_confirm(call);
    call_release(call);
}

static void remove_snapshot(struct call *call) {
    json_t *keepsake = keepsake_find(call->service, call->caller.owner, call->segments[0]);
    if (keepsake)
        keepsake_remove(call->service, keepsake, call->caller.name, on_snapshot_removed, call_hold(call));
    else
        call_refuse(call, ENOENT, "there is no snapshot of yours called \"%.200s\"", call->segments[0]);
}

const struct route e2b_template_routes[] = {
    {"DELETE", "/templates/tags", .missing = "template tags"},
    {"DELETE", "/templates/*", remove_snapshot, .access = FOR_KEYS},
    {NULL, "/templates**", .missing = "template builds; save a prepared sandbox as a snapshot"},
    {NULL, "/v2/templates**", .missing = "template builds; save a prepared sandbox as a snapshot"},
    {NULL, "/v3/templates**", .missing = "template builds; save a prepared sandbox as a snapshot"},
    {0},
};
