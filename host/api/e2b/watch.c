/* E2B's routes that watch a folder: as a stream, or through a watcher that is polled. */
#include "host/api/e2b/shapes.h"
#include "host/api/errand.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define SERVICE "/filesystem.Filesystem/"
#define WATCHER_ID_BYTES 16
#define MAX_WATCHERS 128
/* Past this the changes wait in the guest, whose watch fails if its own queue fills. */
#define FULL_EVENT_BYTES (2 * MIB)

static bool read_watch(struct call *call, struct kiln_file_options *options, bool *wants_entries) {
    bool is_recursive = false, allows_network_mounts;
    *options =
        (struct kiln_file_options){sizeof *options, "", call->user, .attribute_prefix = METADATA_PREFIX};
    if (!READ_BODY(call, TEXT("path", &options->path), FLAG("recursive", &is_recursive),
                   FLAG("includeEntry", wants_entries), FLAG("allowNetworkMounts", &allows_network_mounts)))
        return false;
    if (!options->path[0]) options->path = "~";
    options->flags = is_recursive ? KILN_FILE_RECURSIVE : 0;
    return true;
}

/* ---- As a stream ---- */

static void on_stream_start(kiln_job *job, void *data) {
    (void)job;
    call_send(data, json_pack("{s{}}", "start"));
    call_keep_alive(data, "{\"keepalive\":{}}");
}

static void send_entry(kiln_job *job, enum kiln_change change, const char *path,
                       const struct kiln_entry *entry, void *data) {
    (void)job;
    call_send(data, json_pack("{so}", "filesystem", e2b_change(change, path, entry)));
    errand_keep_pace(data);
}

static void send_change(kiln_job *job, enum kiln_change change, const char *path, void *data) {
    send_entry(job, change, path, NULL, data);
}

static void stream(struct call *call) {
    struct kiln_file_options options;
    bool wants_entries = false;
    if (!read_watch(call, &options, &wants_entries)) return;
    options.on_start = on_stream_start;
    options.on_changed_entry = wants_entries ? send_entry : NULL;
    options.on_change = wants_entries ? NULL : send_change;
    call_keep_timeout(call);
    errand_on_file(call, kiln_file_watch, options, (struct errand_plan){.then = call_end});
}

/* ---- Polled. A watcher lasts until it is removed or its VM goes, and its job may end sooner. ---- */

struct watcher {
    struct belonging belonging;
    char id[WATCHER_ID_BYTES + 1];
    struct tenant *tenant;
    struct call *creator; /* held until the watch has begun */
    kiln_job *job;
    struct buffer events; /* as JSON, each after a comma */
    struct error failure;
};

static void drop(struct belonging *belonging) {
    struct watcher *watcher = CONTAINER_OF(belonging, struct watcher, belonging);
    list_remove(&belonging->in_tenant);
    buffer_free(&watcher->events);
    if (watcher->job)
        kiln_job_cancel(watcher->job);
    else
        free(watcher);
}

static void on_watcher_start(kiln_job *job, void *data) {
    (void)job;
    struct watcher *watcher = data;
    struct call *creator = TAKE(watcher->creator);
    if (!creator) return;
    if (call_is_open(creator))
        call_reply(creator, 200, json_pack("{ss}", "watcherId", watcher->id));
    else
        drop(&watcher->belonging);
    call_release(creator);
}

static void keep_entry(kiln_job *job, enum kiln_change change, const char *path,
                       const struct kiln_entry *entry, void *data) {
    struct watcher *watcher = data;
    json_auto_t *event = e2b_change(change, path, entry);
    AUTO_FREE char *text = json_dumps(event, JSON_COMPACT);
    if (!text || !buffer_reserve(&watcher->events, strlen(text) + 1)) {
        watcher->failure = NO_MEMORY;
        return;
    }
    buffer_append(&watcher->events, ",", 1);
    buffer_append(&watcher->events, text, strlen(text));
    if (watcher->events.len > FULL_EVENT_BYTES) kiln_job_pause(job, KILN_STDOUT);
}

static void keep_change(kiln_job *job, enum kiln_change change, const char *path, void *data) {
    keep_entry(job, change, path, NULL, data);
}

static void on_watcher_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct watcher *watcher = data;
    struct call *creator = TAKE(watcher->creator);
    watcher->job = NULL;
    watcher->failure = failure_of_job(watcher->tenant, result);
    if (creator) {
        call_fail(creator, &watcher->failure);
        call_release(creator);
    }
    if (creator || !list_is_linked(&watcher->belonging.in_tenant)) drop(&watcher->belonging);
}

static int start_watcher(struct watcher *watcher, const struct kiln_file_options *options,
                         struct error *err) {
    size_t count = 0;
    kiln_error cause;
    LIST_EACH (struct belonging, other, &watcher->tenant->belongings, in_tenant) count += other->drop == drop;
    if (count >= MAX_WATCHERS)
        return error_set(err, EAGAIN, "the sandbox has its limit of %d watchers; stop some", MAX_WATCHERS);
    if (random_text(watcher->id, sizeof watcher->id, err) < 0) return -1;
    return kiln_file_watch(watcher->tenant->sandbox, options, &watcher->job, &cause) < 0
               ? error_import(err, &cause)
               : 0;
}

static void create_watcher(struct call *call) {
    struct kiln_file_options options;
    struct error err = NO_MEMORY;
    bool wants_entries = false;
    if (!read_watch(call, &options, &wants_entries)) return;
    struct watcher *watcher = options.data = malloc(sizeof *watcher);
    options.on_start = on_watcher_start;
    options.on_changed_entry = wants_entries ? keep_entry : NULL;
    options.on_change = wants_entries ? NULL : keep_change;
    options.on_done = on_watcher_done;
    if (watcher) *watcher = (struct watcher){{.drop = drop}, .tenant = call->tenant};
    if (!watcher || start_watcher(watcher, &options, &err) < 0) {
        free(watcher);
        call_fail(call, &err);
        return;
    }
    watcher->creator = call_hold(call);
    list_append(&call->tenant->belongings, &watcher->belonging.in_tenant);
}

static struct watcher *find_watcher(struct call *call) {
    const char *id = "";
    if (!READ_BODY(call, TEXT("watcherId", &id))) return NULL;
    LIST_EACH (struct belonging, belonging, &call->tenant->belongings, in_tenant) {
        struct watcher *watcher = CONTAINER_OF(belonging, struct watcher, belonging);
        if (belonging->drop == drop && strcmp(watcher->id, id) == 0) return watcher;
    }
    call_refuse(call, ENOENT,
                "watcher with id %.100s not found; a pause or a restart of the server ends a watch", id);
    return NULL;
}

static void poll_watcher(struct call *call) {
    static const char opening[] = "{\"events\":[", closing[] = "]}";
    struct watcher *watcher = find_watcher(call);
    if (!watcher) return;
    if (watcher->events.len == 0 && watcher->failure.code) {
        call_fail(call, &watcher->failure);
        return;
    }
    buffer_consume(&watcher->events, MIN(watcher->events.len, 1));
    call_begin(call, HTTP_HEADERS({"Content-Type", "application/json"}));
    call_add_bytes(call, bytes_of_text(opening));
    call_add_bytes(call, buffer_bytes(&watcher->events));
    call_add_bytes(call, bytes_of_text(closing));
    call_end(call);
    buffer_free(&watcher->events);
    if (watcher->job) kiln_job_resume(watcher->job, KILN_STDOUT);
}

static void remove_watcher(struct call *call) {
    struct watcher *watcher = find_watcher(call);
    if (!watcher) return;
    drop(&watcher->belonging);
    call_confirm(call);
}

const struct route e2b_watch_routes[] = {
    {"POST", SERVICE "WatchDir", stream, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, FRAMES},
    {"POST", SERVICE "CreateWatcher", create_watcher, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {"POST", SERVICE "GetWatcherEvents", poll_watcher, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {"POST", SERVICE "RemoveWatcher", remove_watcher, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {0},
};
