#include "host/api/network.h"

#include "protocol/base/cleanup.h"
#include <ctype.h>
#include <string.h>

static void on_free(struct call *call) {
    json_decref(call->order.revision.replaced);
    json_decref(call->order.revision.removed);
    json_decref(call->order.revision.added);
}

void network_revise(struct call *call, struct revision revision, call_step *then) {
    static const struct call_events events = {.on_free = on_free};
    call_watch(call, &events);
    call_order(call, then)->revision = revision;
    order_revise(call->tenant, &call->order);
}

static int set_header(json_t *headers, const char *name, json_t *value) {
    const char *earlier;
    json_t *unused;
    json_object_foreach(headers, earlier, unused) {
        if (strcasecmp(earlier, name) == 0) return json_object_set(headers, earlier, value);
    }
    return json_object_set(headers, name, value);
}

int network_add_headers(json_t *by_host, const char *host, json_t *headers) {
    AUTO_FREE char *key = strdup(host);
    for (char *letter = key; letter && *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
    if (!key || (!json_object_get(by_host, key) && json_object_set_new(by_host, key, json_object()) < 0))
        return -1;
    json_t *all = json_object_get(by_host, key), *value;
    const char *name;
    json_object_foreach(headers, name, value) {
        /* One too many is enough for the licence to be refused. */
        if (json_object_size(all) <= MAX_HEADERS && set_header(all, name, value) < 0) return -1;
    }
    return 0;
}
