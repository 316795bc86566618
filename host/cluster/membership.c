#include "host/cluster/membership.h"

#include "host/cluster/batch.h"
#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"

#define FOUNDER "founder" /* an office that is never given up, so that one key wins among first nodes */
#define BEATS_A_LEASE 5
#define LAST_PATIENCE_MS 1000

static uint64_t now_ms(const struct membership *membership) {
    return fresh_now_ms(membership->replica->etcd->loop);
}

/* ---- The lease ---- */

/* A lease that has run out is answered with no time. Its time counts from the asking. */
static void on_lease(void *data, json_t *reply, const struct error *failure) {
    struct membership *membership = data;
    int64_t left_s = etcd_number(reply, "TTL");
    membership->call = NULL;
    /* An etcd that is only slow has until the lease runs out. */
    membership->trouble = failure && failure->code != ETIMEDOUT ? *failure : (struct error){0};
    if (!failure) {
        snprintf(membership->lease, sizeof membership->lease, "%s", left_s > 0 ? text_at(reply, "ID") : "");
        membership->good_until_ms = membership->asked_ms + 1000 * (uint64_t)MAX(left_s, 0);
    }
    if (!failure && left_s <= 0) alarm_set(membership->alarm, 0);
    membership->on_change(membership->data);
}

static void beat(void *data) {
    struct membership *membership = data;
    struct etcd *etcd = membership->replica->etcd;
    const struct etcd_events events = {.on_done = on_lease};
    alarm_set(membership->alarm, membership->lease_ms / BEATS_A_LEASE);
    if (membership->call) return;
    membership->asked_ms = now_ms(membership);
    membership->call =
        membership->lease[0]
            ? etcd_call(etcd, "lease/keepalive", json_pack("{ss}", "ID", membership->lease), events, data)
            : etcd_call(etcd, "lease/grant",
                        json_pack("{sI}", "TTL", (json_int_t)membership->lease_ms / 1000), events, data);
}

int membership_open(struct membership *membership, struct error *err) {
    membership->alarm = alarm_open(membership->replica->etcd->loop, beat, membership);
    if (!membership->alarm) return error_no_memory(err);
    alarm_set(membership->alarm, 0);
    return 0;
}

static void on_revoked(void *data, json_t *reply, const struct error *failure) {
    (void)reply, (void)failure;
    struct membership *membership = data;
    membership->on_change(membership->data);
}

void membership_close(struct membership *membership, void (*on_closed)(void *data)) {
    struct etcd *etcd = membership->replica->etcd;
    alarm_close(&membership->alarm);
    etcd_cancel(&membership->call);
    membership->on_change = on_closed;
    etcd->patience_ms = LAST_PATIENCE_MS;
    if (!membership->lease[0] || !etcd_call(etcd, "lease/revoke", json_pack("{ss}", "ID", membership->lease),
                                            (struct etcd_events){.on_done = on_revoked}, membership))
        on_closed(membership->data);
}

/* ---- Its standing ---- */

static int check_entitled(const struct membership *membership, struct error *err) {
    const struct replica *replica = membership->replica;
    const json_t *member = replica_get(replica, MEMBERS, membership->name);
    if (membership->trouble.code) return ERROR_RESULT(*err = membership->trouble);
    if (!replica->is_loaded || now_ms(membership) >= membership->good_until_ms)
        return error_set(err, ETIMEDOUT, "etcd has not answered");
    if (replica->has_strangers && !replica_get(replica, OFFICES, FOUNDER)) {
        error_format(err, EKEYREJECTED, "the cluster in etcd has another key than this node");
        return error_remedy(err, "copy " CLUSTER_KEY_FILE " here from another node's KILN_HOME, and restart");
    }
    if (!member || says(member, "home", membership->home_id)) return 0;
    error_format(err, EEXIST, "another node is called %s", membership->name);
    return error_remedy(err, "give this one another --node-name, or first run `kiln node rm %s`",
                        membership->name);
}

static bool holds(const struct membership *membership, const char *table, const char *key) {
    return says(replica_get(membership->replica, table, key), "lease", membership->lease);
}

int membership_check(const struct membership *membership, struct error *err) {
    if (check_entitled(membership, err) < 0) return -1;
    if (!holds(membership, ALIVE, membership->name) || !membership->heard_ms)
        return error_set(err, EINPROGRESS, "it is still joining");
    return now_ms(membership) - membership->heard_ms > 2 * membership->lease_ms
               ? error_set(err, ETIMEDOUT, "etcd does not take or show changes")
               : 0;
}

bool membership_leads(const struct membership *membership) {
    return now_ms(membership) < membership->good_until_ms && holds(membership, OFFICES, LEADER);
}

/* ---- Telling the others ---- */

static void on_written(void *data, const struct error *failure) {
    struct membership *membership = data;
    membership->is_writing = false;
    if (!failure) membership->heard_ms = now_ms(membership);
    if (!failure) membership->on_change(membership->data);
}

static void put_if_new(struct batch *batch, const char *table, const char *key, json_t *value,
                       const char *lease) {
    if (value && !json_equal(value, replica_get(batch->replica, table, key)))
        batch_put(batch, table, key, json_incref(value), lease);
}

static void claim_office(struct batch *batch, const struct membership *membership, const char *office,
                         const char *lease) {
    if (replica_get(batch->replica, OFFICES, office)) return;
    batch_if_absent(batch, OFFICES, office);
    batch_put(batch, OFFICES, office, json_pack("{ss ss*}", "node", membership->name, "lease", lease), lease);
}

void membership_tell(struct membership *membership, json_t *status, json_t *usage, bool wants_to_lead) {
    json_auto_t *own_status = status, *own_usage = usage,
                *member = json_pack("{ss ss}", "home", membership->home_id, "address", membership->address);
    const char *name = membership->name, *lease = membership->lease;
    struct batch batch = {.replica = membership->replica};
    if (membership->is_writing || check_entitled(membership, &(struct error){0}) < 0) return;

    claim_office(&batch, membership, FOUNDER, NULL);
    if (!replica_get(batch.replica, MEMBERS, name)) batch_if_absent(&batch, MEMBERS, name);
    json_object_set_new(own_status, "lease", json_string(lease));
    /* Something is written in each lease, as only that shows whether the replica still follows. */
    json_object_set_new(own_status, "beat",
                        json_integer((json_int_t)(now_ms(membership) / membership->lease_ms)));
    put_if_new(&batch, MEMBERS, name, member, NULL);
    put_if_new(&batch, ALIVE, name, own_status, lease);
    put_if_new(&batch, USAGE, name, own_usage, NULL);
    if (wants_to_lead) {
        claim_office(&batch, membership, LEADER, lease);
    } else if (holds(membership, OFFICES, LEADER)) {
        batch_if_leased(&batch, OFFICES, LEADER, lease);
        batch_delete(&batch, OFFICES, LEADER);
    }
    membership->is_writing = batch_send(&batch, on_written, membership);
}
