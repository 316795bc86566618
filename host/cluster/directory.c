#include "host/cluster/directory.h"

#include "host/cluster/batch.h"
#include "host/cluster/membership.h"
#include "protocol/base/cleanup.h"

static bool is_member(const struct directory *directory, const json_t *entry) {
    return replica_get(directory->replica, MEMBERS, text_at(entry, "node"));
}

static void set_if(json_t *set, const char *thing, bool is_in) {
    if (is_in)
        json_object_set(set, thing, json_true());
    else
        json_object_del(set, thing);
}

static void file_entry(struct directory *directory, const char *thing, const json_t *entry) {
    set_if(directory->own, thing, says(entry, "node", directory->node));
    set_if(directory->stale, thing, entry && !is_member(directory, entry));
}

void directory_notice(struct directory *directory, const char *table, const char *key, const json_t *value) {
    if (table && strcmp(table, THINGS) == 0) file_entry(directory, key, value);
    if (table && (strcmp(table, MEMBERS) != 0 || value)) return;
    directory_free(directory);
    directory->own = json_object();
    directory->stale = json_object();
    const char *thing;
    json_t *entry;
    json_object_foreach(replica_table(directory->replica, THINGS), thing, entry)
        file_entry(directory, thing, entry);
}

void directory_free(struct directory *directory) {
    json_decref(TAKE(directory->own));
    json_decref(TAKE(directory->stale));
}

const char *directory_find(const struct directory *directory, const char *thing) {
    const json_t *entry = replica_get(directory->replica, THINGS, thing);
    return is_member(directory, entry) ? text_at(entry, "node") : NULL;
}

static bool is_due(const struct directory *directory, const json_t *wanted, const json_t *entry) {
    if (!is_member(directory, entry)) return true;
    return says(entry, "node", directory->node) ? !json_equal(wanted, entry)
                                                : number_at(wanted, "rank") > number_at(entry, "rank");
}

/* A removal may not show yet, and would be repeated at once. */
static void on_removed(void *data, const struct error *failure) {
    (void)failure;
    ((struct directory *)data)->is_writing = false;
}

static void on_written(void *data, const struct error *failure) {
    struct directory *directory = data;
    directory->is_writing = false;
    if (!failure) directory->on_written(directory->data);
}

void directory_tell(struct directory *directory, json_t *held, bool sweeps) {
    struct batch batch = {.replica = directory->replica};
    const char *thing;
    json_t *entry;
    if (directory->is_writing) return;
    json_object_foreach(held, thing, entry) {
        if (!batch_is_full(&batch) && is_due(directory, entry, replica_get(batch.replica, THINGS, thing)))
            batch_put(&batch, THINGS, thing, json_incref(entry), NULL);
    }
    json_object_foreach(directory->own, thing, entry) {
        if (!batch_is_full(&batch) && !json_object_get(held, thing)) batch_delete(&batch, THINGS, thing);
    }
    json_object_foreach(sweeps ? directory->stale : NULL, thing, entry) {
        if (!batch_is_full(&batch) && !json_object_get(held, thing) &&
            !json_object_get(directory->own, thing) && !directory_find(directory, thing))
            batch_delete(&batch, THINGS, thing);
    }
    directory->is_writing = batch_send(&batch, batch_is_full(&batch) ? on_written : on_removed, directory);
}
