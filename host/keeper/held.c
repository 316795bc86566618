#include "host/keeper/held.h"

#include "host/keeper/vigil.h"
#include "protocol/base/list.h"
#include "protocol/message.h"

#define MAX_ENTRIES (2 * MAX_JOBS) /* one for each job, and a few for the sandbox */

struct entry {
    struct list in_all;
    uint64_t key;
    size_t len;
    uint8_t bytes[];
};

static struct {
    struct list all;
    size_t count;
    uint64_t last_job_id;
} held = {.all = {&held.all, &held.all}};

static struct entry *find(uint64_t key) {
    LIST_EACH (struct entry, entry, &held.all, in_all)
        if (entry->key == key) return entry;
    return NULL;
}

static int insert(struct list *before, const struct hold *hold, struct error *err) {
    if (held.count == MAX_ENTRIES) return error_set(err, E2BIG, "the VM's keeper was given too much to hold");
    struct entry *entry = malloc(sizeof *entry + hold->bytes.len);
    if (!entry) return error_no_memory(err);
    *entry = (struct entry){.key = hold->key, .len = hold->bytes.len};
    memcpy(entry->bytes, hold->bytes.data, entry->len);
    list_append(before, &entry->in_all);
    held.count++;
    return 0;
}

int held_change(const struct hold *hold, struct error *err) {
    struct entry *past = find(hold->key);
    held.last_job_id = MAX(held.last_job_id, hold->last_job_id);
    if (hold->bytes.len && insert(past ? &past->in_all : &held.all, hold, err) < 0) return -1;
    if (!past) return 0;
    list_remove(&past->in_all);
    held.count--;
    free(past);
    return 0;
}

uint64_t held_last_job_id(void) {
    return held.last_job_id;
}

void held_hand_over(void) {
    LIST_EACH (struct entry, entry, &held.all, in_all)
        tell_broker(
            &(struct control){CONTROL_HOLD, .hold = {entry->key, .bytes = {entry->bytes, entry->len}}});
}
