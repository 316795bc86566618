#include "host/api/creation.h"

#include "host/api/cluster/node.h"
#include "host/api/fields.h"
#include "host/api/state.h"
#include "host/service/lifecycle.h"
#include "host/service/volumes/catalogue.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define MAX_METADATA_BYTES (64 * KIB)
#define MAX_ENV_BYTES (512 * KIB)
#define READ_ONLY_SUFFIX ":ro" /* for E2B's SDKs, which pass on only a name and a path */

bool check_lifetime(struct call *call, uint64_t *lifetime_ms) {
    struct error err;
    if (service_check_lifetime(call->service, lifetime_ms, &err) == 0) return true;
    call_fail(call, &err);
    return false;
}

static int check_auto_pause(const struct service *service, const struct wishes *wishes, struct error *err) {
    const char *kind = licence_bridge(wishes->licence) ? "on a bridge"
                       : wishes->devices[0]            ? "with a device of the host's"
                       : service->terms->cannot_pause  ? "on the back end gvisor"
                                                       : NULL;
    if (!wishes->auto_pause || !kind) return 0;
    error_format(err, EINVAL, "a sandbox %s cannot be paused", kind);
    return error_remedy(err, "leave auto_pause out");
}

static int check_wishes(const struct service *service, const struct wishes *wishes, struct error *err) {
    const char *name;
    json_t *value;
    if (licence_check(wishes->licence, err) < 0 ||
        service_check_bridge(service, licence_bridge(wishes->licence), err) < 0 ||
        check_auto_pause(service, wishes, err) < 0)
        return -1;
    if (json_dumpb(wishes->metadata, NULL, 0, JSON_COMPACT) > MAX_METADATA_BYTES)
        return error_set(err, EINVAL, "a sandbox may have at most %llu KiB of metadata",
                         MAX_METADATA_BYTES / KIB);
    if (json_dumpb(wishes->env, NULL, 0, JSON_COMPACT) > MAX_ENV_BYTES)
        return error_set(err, EINVAL, "a sandbox may have at most %llu KiB of variables",
                         MAX_ENV_BYTES / KIB);
    json_object_foreach(wishes->env, name, value) if (!name[0] || strchr(name, '=')) return error_set(
        err, EINVAL, "\"%.100s\" is no variable's name", name);
    return 0;
}

static bool read_mount(struct call *call, json_t *mount) {
    const char *given = "", *path = NULL;
    bool is_read_only = false;
    if (!read_object(call, mount,
                     FIELDS(TEXT("name", &given), TEXT("path", &path), FLAG("read_only", &is_read_only))) ||
        !require(call, given[0] && path, "a name and a path for each volume"))
        return false;
    bool has_suffix = strcmp(strchrnul(given, ':'), READ_ONLY_SUFFIX) == 0;
    AUTO_FREE char *name = strndup(given, strlen(given) - (has_suffix ? strlen(READ_ONLY_SUFFIX) : 0));
    struct error err = NO_MEMORY;
    json_auto_t *volume =
        name ? volume_find(call->service->broker, call->caller.owner, name, NULL, &err) : NULL;
    if (volume && json_object_update_new(mount, json_pack("{ss sb}", "name", name, "read_only",
                                                          is_read_only || has_suffix)) == 0)
        return true;
    call_fail(call, &err);
    return false;
}

bool creation_read_mounts(struct call *call, json_t *mounts, struct wishes *wishes) {
    if (json_array_size(mounts) > KILN_MAX_MOUNTS) {
        call_refuse(call, EINVAL, "a sandbox may mount at most %d volumes", KILN_MAX_MOUNTS);
        return false;
    }
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (!read_mount(call, json_array_get(mounts, i))) return false;
    wishes->mounts = mounts;
    return true;
}

void creation_order(struct call *call, const char *template, struct wishes *wishes, bool is_cold,
                    call_step *then) {
    struct error err;
    if (text_format(wishes->template, sizeof wishes->template, "%s",
                    template && template[0] ? template : "base") < 0) {
        call_refuse(call, EINVAL, "a template's name may have at most %d bytes", TEMPLATE_NAME_BYTES);
    } else if (check_wishes(call->service, wishes, &err) < 0) {
        call_fail(call, &err);
    } else if (check_lifetime(call, &wishes->lifetime_ms)) {
        struct order *order = call_order(call, then);
        order->is_disk_only = is_cold;
        order->ticket = text_at(call->routing.note, "ticket");
        order->image = call->routing.image[0] ? call->routing.image : NULL;
        order->images = order->image ? call->api->node->copies : NULL;
        order_create(call->service, call->caller.owner, wishes, order);
    }
    json_decref(wishes->licence);
}

void creation_check_wanted(const struct call *call, struct tenant *tenant) {
    if (!call_is_open(call) && !call->receipt && !call->service->is_closing)
        lifecycle_end(tenant, KILN_CANCELLED, "its creator left before it was ready");
}
