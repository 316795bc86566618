#include "host/cluster/batch.h"

#include "host/cluster/keys.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

/* etcd takes 128 changes at once, and 1.5 MiB. */
#define FULL_CHANGES 100
#define FULL_BYTES (512 * KIB)

struct write {
    struct list in_replica;
    struct replica *replica;
    struct etcd_call *call; /* until it has been made */
    bool has_put;
    int64_t revision;
    uint64_t until_ms;
    batch_done *done;
    void *data;
};

static json_t *name_of(const char *table, const char *key) {
    return json_sprintf(KEY_PREFIX "%s/%s", table, key);
}

static json_t *raw_name_of(const char *table, const char *key) {
    json_auto_t *name = name_of(table, key);
    return name ? value_of_raw(json_string_value(name), json_string_length(name)) : NULL;
}

static void add(struct batch *batch, json_t **list, json_t *item) {
    if (!*list) *list = json_array();
    batch->has_failed |= json_array_append_new(*list, item) < 0;
}

void batch_put(struct batch *batch, const char *table, const char *key, json_t *value, const char *lease) {
    json_auto_t *name = name_of(table, key), *owned = value;
    AUTO(buffer_free) struct buffer sealed = {0};
    batch->has_failed |=
        !name || seal_close(batch->replica->seal, json_string_value(name), owned, &sealed) < 0;
    batch->has_put = true;
    batch->bytes += sealed.len;
    add(batch, &batch->changes,
        json_pack("{s{so so ss*}}", "request_put", "key", raw_name_of(table, key), "value",
                  value_of_raw(sealed.memory, sealed.len), "lease", lease));
}

void batch_delete(struct batch *batch, const char *table, const char *key) {
    add(batch, &batch->changes, json_pack("{s{so}}", "request_delete_range", "key", raw_name_of(table, key)));
}

static void add_condition(struct batch *batch, json_t *name, const char *target, const char *member,
                          const char *value) {
    add(batch, &batch->conditions,
        json_pack("{so ss ss ss}", "key", name, "result", "EQUAL", "target", target, member, value));
}

void batch_if_absent(struct batch *batch, const char *table, const char *key) {
    add_condition(batch, raw_name_of(table, key), "VERSION", "version", "0");
}

void batch_if_leased(struct batch *batch, const char *table, const char *key, const char *lease) {
    add_condition(batch, raw_name_of(table, key), "LEASE", "lease", lease);
}

bool batch_is_full(const struct batch *batch) {
    return json_array_size(batch->changes) >= FULL_CHANGES || batch->bytes >= FULL_BYTES;
}

static void conclude(struct write *write, const struct error *failure) {
    list_remove(&write->in_replica);
    etcd_cancel(&write->call);
    write->done(write->data, failure);
    free(write);
}

/* Without a put the revision could be of a change that is not kiln's, and would never be seen. */
static void on_reply(void *data, json_t *reply, const struct error *failure) {
    struct write *write = data;
    const struct etcd *etcd = write->replica->etcd;
    write->call = NULL;
    if (failure) return conclude(write, failure);
    if (!flag_at(reply, "succeeded"))
        return conclude(write, &(struct error){ESTALE, "another node has come first", "try again"});
    write->revision = write->has_put ? etcd_number(json_object_get(reply, "header"), "revision") : 0;
    write->until_ms = uv_now(etcd->loop) + etcd->patience_ms;
    if (write->revision <= write->replica->revision) conclude(write, NULL);
}

bool batch_send(struct batch *batch, batch_done *done, void *data) {
    struct replica *replica = batch->replica;
    json_auto_t *conditions = TAKE(batch->conditions), *changes = TAKE(batch->changes);
    AUTO_FREE struct write *write =
        changes && !batch->has_failed && replica->is_loaded ? malloc(sizeof *write) : NULL;
    if (!write) return false;
    *write = (struct write){.replica = replica, .has_put = batch->has_put, .done = done, .data = data};
    write->call =
        etcd_call(replica->etcd, "kv/txn", json_pack("{sO* sO}", "compare", conditions, "success", changes),
                  (struct etcd_events){.on_done = on_reply}, write);
    if (!write->call) return false;
    list_append(&replica->writes, &TAKE(write)->in_replica);
    return true;
}

bool batches_review(struct replica *replica) {
    bool is_deaf = false;
    LIST_EACH (struct write, write, &replica->writes, in_replica) {
        if (write->call) continue;
        if (write->revision <= replica->revision) {
            conclude(write, NULL);
        } else if (uv_now(replica->etcd->loop) >= write->until_ms) {
            is_deaf = true;
            conclude(write, &(struct error){ETIMEDOUT, "etcd has not shown a change in time", "try again"});
        }
    }
    return is_deaf;
}

void batches_fail(struct replica *replica) {
    LIST_EACH (struct write, write, &replica->writes, in_replica)
        conclude(write, &(struct error){ECANCELED, "the server is stopping", "try again"});
}
