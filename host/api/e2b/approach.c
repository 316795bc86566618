#include "host/api/e2b/approach.h"

#include "host/api/access.h"
#include "host/api/state.h"
#include "host/disk/members.h"
#include "host/service/volumes/catalogue.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define RETRY_MS 25
#define PATIENCE_MS 120000 /* but for a porter's own start, which has its own limits */

/* Each step returns 1 once it has a sandbox, 0 to be tried again, or -1. */

static const char *name_of(const struct approach *approach) {
    return text_or_null(approach->volume, "name");
}

/* Unlike tenant_find, this knows one that has yet to become ready. */
static struct tenant *find_tenant(struct service *service, const json_t *holder) {
    const char *id = text_or_null(holder, "sandbox");
    struct tenant *started = tenant_find(service, id);
    if (started) return started;
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service)
        if (strcmp(tenant->id, id) == 0) return tenant;
    return NULL;
}

static int refuse(const struct approach *approach, const json_t *holder, struct error *err) {
    bool is_paused = flag_at(holder, "paused");
    bool reads = flag_at(holder, "read_only");
    error_format(err, EBUSY, "the volume %s is in use: the %ssandbox %s %s it", name_of(approach),
                 is_paused ? "paused " : "", text_or_null(holder, "sandbox"), reads ? "reads" : "writes");
    return error_remedy(err, "%s that sandbox first", is_paused && !reads ? "resume or end" : "end");
}

static int enter_tenant(struct approach *approach, struct tenant *tenant) {
    const struct kiln_mount *mount = tenant->mounts;
    while (mount->volume && strcmp(mount->volume, name_of(approach)) != 0) mount++;
    if (!mount->volume) return 0;
    approach->call->tenant = tenant_hold(tenant);
    approach->sandbox = tenant->sandbox;
    approach->mount = mount->path;
    return 1;
}

static void on_woken(struct call *call) {
    (void)call; /* the next try finds it running */
}

/* A sandbox that only reads the volume is not asked, as it could answer with what it likes. */
static int go_by_holder(struct approach *approach, const json_t *holder, struct error *err) {
    struct call *call = approach->call;
    struct tenant *tenant = find_tenant(call->service, holder);
    if (!tenant) return refuse(approach, holder, err);
    bool is_steady = !tenant->is_pausing && !tenant->launcher;
    bool writes = json_is_false(json_object_get(holder, "read_only"));
    if (tenant->state == TENANT_RUNNING && is_steady)
        return writes ? enter_tenant(approach, tenant) : refuse(approach, holder, err);
    if (tenant->state != TENANT_PAUSED || tenant->order) return 0;
    if (!writes || !tenant->wishes.auto_resume || !tenant->has_memory) return refuse(approach, holder, err);
    if (!approach->has_woken) order_wake(tenant, call_order(call, on_woken));
    approach->has_woken = true;
    return 0;
}

/* A sandbox may have taken the volume before the porter could, and another volume its name. */
static int await_porter(struct approach *approach, struct error *err) {
    int status = porter_check(approach->porter, &approach->sandbox, err);
    approach->mount = PORTER_MOUNT;
    json_auto_t *mounted = status > 0 ? access_find_volume(approach->call, err) : NULL;
    if (status > 0 && !mounted) return -1;
    if (status >= 0 || err->code != EBUSY) return status;
    porter_release(TAKE(approach->porter));
    return 0;
}

static int find_way(struct approach *approach, struct error *err) {
    struct call *call = approach->call;
    if (call->service->is_closing) return ERROR_RESULT(*err = STOPPING_ERROR);
    if (approach->porter) return await_porter(approach, err);
    json_decref(approach->volume);
    if (!(approach->volume = access_find_volume(call, err))) return -1;
    if (uv_now(call->service->loop) >= approach->until_ms) {
        error_format(err, EAGAIN, "the volume %s has stayed busy for %d s", name_of(approach),
                     PATIENCE_MS / 1000);
        return error_remedy(err, "try again shortly");
    }
    const json_t *rival = volume_find_rival(approach->volume, approach->writes);
    if (rival) return go_by_holder(approach, rival, err);
    int status = porter_hire(&call->api->porters, call->caller.owner, approach->volume, approach->writes,
                             &approach->porter, err);
    return status > 0 ? await_porter(approach, err) : status;
}

/* Each try reads the volume's folder, so a long wait has fewer. */
static uint64_t retry_ms(const struct approach *approach) {
    uint64_t waited_ms = uv_now(approach->call->service->loop) + PATIENCE_MS - approach->until_ms;
    return approach->porter ? RETRY_MS : MAX(RETRY_MS, waited_ms / 20);
}

static void attempt(void *data) {
    struct approach *approach = data;
    struct error err;
    if (!call_is_open(approach->call)) return;
    int status = find_way(approach, &err);
    if (status < 0)
        call_fail(approach->call, &err);
    else if (status == 0)
        alarm_set(approach->alarm, retry_ms(approach));
    else
        approach->then(approach->call);
}

void approach_begin(struct approach *approach) {
    uv_loop_t *loop = approach->call->service->loop;
    approach->until_ms = uv_now(loop) + PATIENCE_MS;
    if ((approach->alarm = alarm_open(loop, attempt, approach)))
        attempt(approach);
    else
        call_fail(approach->call, &NO_MEMORY);
}

void approach_end(struct approach *approach) {
    alarm_close(&approach->alarm);
    porter_release(TAKE(approach->porter));
    json_decref(TAKE(approach->volume));
}
