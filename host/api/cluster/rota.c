#include "host/api/cluster/rota.h"

#include "host/cluster/batch.h"
#include "host/service/cron/schedule.h"
#include "protocol/base/cleanup.h"

#define SCHEDULES "schedules" /* by NAME@OWNER */

bool rota_has(const struct node *node, const char *owner, const char *name) {
    char id[SCHEDULE_NAME_BYTES + KEY_NAME_BYTES + 3];
    snprintf(id, sizeof id, "%s@%s", name, owner);
    return says(replica_get(&node->replica, SCHEDULES, id), "owner", owner);
}

bool rota_is_unattended(const struct node *node) {
    return !node->timetable && json_object_size(replica_table(&node->replica, SCHEDULES)) &&
           (node->refusal.code || !replica_get(&node->replica, OFFICES, LEADER));
}

struct filing {
    clerk_done *done;
    void *data;
};

static void on_filed(void *data, const struct error *failure) {
    AUTO_FREE struct filing *filing = data;
    struct error why;
    if (failure) error_format(&why, ENOT_SERVING, "%s", failure->message);
    filing->done(filing->data, NULL, failure ? &why : NULL);
}

/* A run is on file before it starts, so a node that has lost the lead without knowing starts none. */
static void file(struct node *node, struct batch *batch, clerk_done *done, void *data) {
    struct filing *filing = malloc(sizeof *filing);
    batch_if_leased(batch, OFFICES, LEADER, node->led_with);
    batch->has_failed |= !filing;
    if (filing) *filing = (struct filing){done, data};
    if (batch_send(batch, on_filed, filing)) return;
    free(filing);
    done(data, NULL, &NO_MEMORY);
}

static void put(void *keeper, const char *id, json_t *document, clerk_done *done, void *data) {
    struct node *node = keeper;
    struct batch batch = {.replica = &node->replica};
    batch_put(&batch, SCHEDULES, id, document, NULL);
    file(node, &batch, done, data);
}

static void take_away(void *keeper, const char *id, clerk_done *done, void *data) {
    struct node *node = keeper;
    struct batch batch = {.replica = &node->replica};
    batch_delete(&batch, SCHEDULES, id);
    file(node, &batch, done, data);
}

static void open_timetable(struct node *node) {
    json_auto_t *documents = json_array();
    const char *id;
    json_t *diary;
    struct error err;
    memcpy(node->led_with, node->membership.lease, sizeof node->led_with);
    json_object_foreach(replica_table(&node->replica, SCHEDULES), id, diary)
        json_array_append_new(documents, json_deep_copy(diary));
    if (!(node->timetable =
              timetable_open(node->service, (struct timetable_shelf){put, take_away, node}, documents, &err)))
        service_note(node->service, "no schedule of the cluster's runs: %s", err.message);
}

void rota_review(struct node *node) {
    bool leads = !node->is_closing && membership_leads(&node->membership);
    if (leads && strcmp(node->led_with, node->membership.lease) == 0) return;
    timetable_close(TAKE(node->timetable));
    node->led_with[0] = '\0';
    if (leads) open_timetable(node);
}
