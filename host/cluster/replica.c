/* Loads etcd's keys page by page, and then follows their changes. */
#include "host/cluster/replica.h"

#include "host/cluster/batch.h"
#include "host/cluster/keys.h"
#include "host/disk/members.h"
#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"

#define PAGE_KEYS 500
#define REVIEW_MS 500

json_t *replica_table(const struct replica *replica, const char *table) {
    return json_object_get(replica->tables, table);
}

json_t *replica_get(const struct replica *replica, const char *table, const char *key) {
    return json_object_get(replica_table(replica, table), key);
}

/* Takes one of etcd's pairs, which has no value if it was removed. */
static void absorb(struct replica *replica, json_t *tables, const json_t *pair) {
    AUTO(buffer_free) struct buffer name = {0}, sealed = {0};
    if (base64_decode(&name, text_at(pair, "key")) < 0 || name.len < strlen(KEY_PREFIX) ||
        buffer_append(&name, "", 1) < 0 || base64_decode(&sealed, text_at(pair, "value")) < 0)
        return;
    json_auto_t *value = seal_open(replica->seal, (const char *)name.memory, buffer_bytes(&sealed));
    replica->has_strangers |= sealed.len && !value;
    char *key = (char *)name.memory + strlen(KEY_PREFIX), *table = strsep(&key, "/");
    if (!key) return;
    if (!json_object_get(tables, table)) json_object_set_new(tables, table, json_object());
    if (value)
        json_object_set(json_object_get(tables, table), key, value);
    else
        json_object_del(json_object_get(tables, table), key);
    if (tables == replica->tables) replica->on_change(replica->data, table, key, value);
}

static json_t *range_from(const void *first, size_t len) {
    return json_pack("{so so}", "key", value_of_raw(first, len), "range_end",
                     value_of_raw(KEY_PREFIX_END, strlen(KEY_PREFIX_END)));
}

/* ---- Following ---- */

static void on_watch_end(void *data, json_t *reply, const struct error *failure) {
    (void)reply, (void)failure;
    ((struct replica *)data)->call = NULL;
}

/* etcd may have dropped the history that is wanted, or been restored from a backup. */
static void on_events(void *data, json_t *message) {
    struct replica *replica = data;
    replica->must_load |= flag_at(message, "canceled") ||
                          etcd_number(json_object_get(message, "header"), "revision") < replica->revision;
    if (replica->must_load) return;
    const json_t *events = json_object_get(message, "events");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *pair = json_object_get(json_array_get(events, i), "kv");
        replica->revision = etcd_number(pair, "mod_revision");
        absorb(replica, replica->tables, pair);
    }
    batches_review(replica);
}

static void follow(struct replica *replica) {
    json_t *range = range_from(KEY_PREFIX, strlen(KEY_PREFIX));
    json_object_set_new(range, "start_revision", json_integer(replica->revision + 1));
    replica->call = etcd_call(replica->etcd, "watch", json_pack("{so}", "create_request", range),
                              (struct etcd_events){on_watch_end, on_events}, replica);
}

/* ---- Loading ---- */

static void on_page(void *data, json_t *page, const struct error *failure);

static void load_from(struct replica *replica, const void *first, size_t len) {
    json_t *range = range_from(first, len);
    json_object_set_new(range, "limit", json_integer(PAGE_KEYS));
    json_object_set_new(range, "revision", json_integer(replica->loading_revision));
    replica->call =
        etcd_call(replica->etcd, "kv/range", range, (struct etcd_events){.on_done = on_page}, replica);
}

static void finish_loading(struct replica *replica) {
    json_decref(replica->tables);
    replica->tables = TAKE(replica->loading);
    replica->revision = replica->loading_revision;
    replica->is_loaded = true;
    follow(replica);
    replica->on_change(replica->data, NULL, NULL, NULL);
}

static void on_page(void *data, json_t *page, const struct error *failure) {
    struct replica *replica = data;
    replica->call = NULL;
    if (failure) return;
    replica->loading_revision =
        OR_DEFAULT(replica->loading_revision, etcd_number(json_object_get(page, "header"), "revision"));
    const json_t *pairs = json_object_get(page, "kvs"), *last = NULL;
    for (size_t i = 0; i < json_array_size(pairs); i++)
        absorb(replica, replica->loading, last = json_array_get(pairs, i));
    if (!flag_at(page, "more")) return finish_loading(replica);
    AUTO(buffer_free) struct buffer next = {0};
    if (base64_decode(&next, text_at(last, "key")) == 0 && buffer_append(&next, "", 1) == 0)
        load_from(replica, next.memory, next.len);
}

static void load(struct replica *replica) {
    etcd_cancel(&replica->call);
    json_decref(replica->loading);
    replica->loading = json_object();
    replica->loading_revision = 0;
    replica->has_strangers = false;
    replica->must_load = !replica->loading;
    if (replica->loading) load_from(replica, KEY_PREFIX, strlen(KEY_PREFIX));
}

/* ---- Keeping at it ---- */

/* A watch that does not show this node's own writes has gone deaf. */
static void review(void *data) {
    struct replica *replica = data;
    if (batches_review(replica) && !replica->loading) etcd_cancel(&replica->call);
    if (replica->must_load || (replica->loading && !replica->call))
        load(replica);
    else if (!replica->call)
        follow(replica);
    alarm_set(replica->alarm, REVIEW_MS);
}

int replica_open(struct replica *replica, struct error *err) {
    list_init(&replica->writes);
    replica->must_load = true;
    if (!(replica->alarm = alarm_open(replica->etcd->loop, review, replica))) return error_no_memory(err);
    alarm_set(replica->alarm, 0);
    return 0;
}

void replica_close(struct replica *replica) {
    if (!replica->alarm) return;
    replica->is_loaded = false;
    alarm_close(&replica->alarm);
    etcd_cancel(&replica->call);
    batches_fail(replica);
    json_decref(TAKE(replica->tables));
    json_decref(TAKE(replica->loading));
}
