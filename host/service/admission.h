/* Admission: gives out the host's room, and keeps those waiting for whom there is none. It never takes room
 * back, so overload costs no running sandbox anything. */
#pragma once

#include "host/loop/handles.h"
#include "host/service/terms.h"
#include "protocol/base/list.h"

struct room {
    uint64_t sandboxes, cpus, memory_bytes, disk_bytes;
};

struct claim {
    struct room room;
    const char *owner;
    uint64_t since_ms; /* on the loop's clock: when its caller began to wait */
    /* Runs once, unless the claim is withdrawn; perhaps before admission_ask returns. Without a refusal, the
     * room is the claimant's to give back. EAGAIN means that a later try may succeed. */
    void (*on_decided)(struct claim *claim, const struct error *refusal);

    struct list in_line, in_arrivals;
    struct line *line;
};

struct admission {
    struct room capacity, used;
    size_t waiting;

    uv_loop_t *loop;
    const struct terms *terms;
    const char *home;
    struct list lines;    /* one for each owner who waits; the one served longest ago is first */
    struct list arrivals; /* all claims, oldest first */
    struct alarm *alarm;
};

/* `descriptors` is how many the sandboxes may have between them. Close it even if this fails. */
int admission_open(struct admission *admission, uv_loop_t *loop, const struct terms *terms, const char *home,
                   uint64_t descriptors, struct error *err);
/* Refuses all who wait. */
void admission_close(struct admission *admission, const struct error *refusal);

/* What `count` sandboxes of a size take of the host. */
struct room room_for(uint64_t count, uint64_t cpus, uint64_t memory_bytes, uint64_t disk_bytes);

/* {sandboxes, cpus, memory_bytes, disk_bytes}; or NULL. */
json_t *value_of_room(struct room room);

void admission_ask(struct admission *admission, struct claim *claim);
/* Returns whether it was waiting. */
bool admission_withdraw(struct admission *admission, struct claim *claim);
/* For a sandbox that is running already. */
void admission_take(struct admission *admission, struct room room);
void admission_give_back(struct admission *admission, struct room room);

/* Fails once the disk is down to its reserve. */
int admission_check_disk(const struct admission *admission, struct error *err);
