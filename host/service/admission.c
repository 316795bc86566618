#include "host/service/admission.h"

#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>

#define VM_OVERHEAD_BYTES (96 * MIB) /* its VMM, vsock device and keeper */
#define POOLED_VM_BYTES (128 * MIB)
#define MIN_MEMORY_RESERVE_BYTES (512 * MIB)
#define DESCRIPTORS_A_SANDBOX 4

struct line {
    struct list in_lines, claims;
    size_t length;
};

static struct claim *claim_at(struct list *node) {
    return CONTAINER_OF(node, struct claim, in_line);
}

/* ---- Room ---- */

struct room room_for(uint64_t count, uint64_t cpus, uint64_t memory_bytes, uint64_t disk_bytes) {
    return (struct room){count, count * cpus, count * (memory_bytes + VM_OVERHEAD_BYTES), count * disk_bytes};
}

json_t *value_of_room(struct room room) {
    return json_pack("{so so so so}", "sandboxes", value_of_count(room.sandboxes), "cpus",
                     value_of_count(room.cpus), "memory_bytes", value_of_count(room.memory_bytes),
                     "disk_bytes", value_of_count(room.disk_bytes));
}

static struct room sum(struct room one, struct room other) {
    return (struct room){one.sandboxes + other.sandboxes, one.cpus + other.cpus,
                         one.memory_bytes + other.memory_bytes, one.disk_bytes + other.disk_bytes};
}

/* Names what there is too little of, and the setting that bounds it; or returns NULL. */
static const char *shortage(struct room wanted, struct room capacity) {
    return wanted.sandboxes > capacity.sandboxes         ? "places for sandboxes (--max-sandboxes)"
           : wanted.memory_bytes > capacity.memory_bytes ? "memory (--memory-reserve)"
           : wanted.cpus > capacity.cpus                 ? "CPUs (--cpu-overcommit)"
           : wanted.disk_bytes > capacity.disk_bytes     ? "disk (--disk-overcommit)"
                                                         : NULL;
}

static const char *shortage_for(const struct admission *admission, const struct claim *claim) {
    return shortage(sum(admission->used, claim->room), admission->capacity);
}

static uint64_t less(uint64_t amount, uint64_t taken) {
    return amount > taken ? amount - taken : 0;
}

static uint64_t times(uint64_t amount, uint64_t factor) {
    uint64_t product;
    return __builtin_mul_overflow(amount, factor, &product) ? INT64_MAX : MIN(product, INT64_MAX);
}

static uint64_t spare_disk_bytes(const struct admission *admission) {
    struct statvfs disk;
    if (statvfs(admission->home, &disk) < 0) return 0;
    return less(disk.f_bavail * disk.f_frsize, admission->terms->disk_reserve_bytes);
}

static uint64_t spare_memory_bytes(const struct terms *terms) {
    uint64_t host = uv_get_total_memory(), cgroup = OR_DEFAULT(uv_get_constrained_memory(), host);
    uint64_t total = MIN(host, cgroup);
    uint64_t kept = OR_DEFAULT(terms->memory_reserve_bytes, MAX(total / 10, MIN_MEMORY_RESERVE_BYTES));
    for (size_t i = 0; i < terms->template_count; i++) kept += terms->templates[i].pool_min * POOLED_VM_BYTES;
    return less(total, kept);
}

int admission_check_disk(const struct admission *admission, struct error *err) {
    if (spare_disk_bytes(admission) > 0) return 0;
    error_format(err, ENOSPC, "the server's disk is down to its reserve of %llu MiB (--disk-reserve)",
                 admission->terms->disk_reserve_bytes / MIB);
    return error_remedy(err, "remove snapshots or paused sandboxes, or make room on it");
}

void admission_take(struct admission *admission, struct room room) {
    admission->used = sum(admission->used, room);
}

/* ---- The queue ---- */

bool admission_withdraw(struct admission *admission, struct claim *claim) {
    struct line *line = TAKE(claim->line);
    if (!line) return false;
    list_remove(&claim->in_line);
    list_remove(&claim->in_arrivals);
    admission->waiting--;
    alarm_set(admission->alarm, 0); /* the one behind it may fit */
    if (--line->length > 0) return true;
    list_remove(&line->in_lines);
    free(line);
    return true;
}

static void turn_away(struct admission *admission, struct claim *claim, const char *how) {
    struct error refusal;
    error_format(&refusal, EAGAIN, "the server is out of %s, and %s",
                 OR_DEFAULT(shortage_for(admission, claim), "room"), how);
    error_format_remedy(&refusal, "kill or pause sandboxes that you do not need, or try again shortly");
    admission_withdraw(admission, claim);
    claim->on_decided(claim, &refusal);
}

static void grant(struct admission *admission, struct claim *claim) {
    struct line *line = claim->line;
    if (line) {
        list_remove(&line->in_lines);
        list_append(&admission->lines, &line->in_lines);
    }
    admission_withdraw(admission, claim);
    admission_take(admission, claim->room);
    claim->on_decided(claim, NULL);
}

/* An owner whose first claim is too large for now keeps its place, and holds up nobody else. */
static struct claim *next_that_fits(struct admission *admission) {
    LIST_EACH (struct line, line, &admission->lines, in_lines)
        if (!shortage_for(admission, claim_at(line->claims.next))) return claim_at(line->claims.next);
    return NULL;
}

static void review(void *data) {
    struct admission *admission = data;
    for (;;) {
        struct claim *fitting = next_that_fits(admission);
        if (fitting) {
            grant(admission, fitting);
            continue;
        }
        if (list_is_empty(&admission->arrivals)) return;
        struct claim *oldest = CONTAINER_OF(admission->arrivals.next, struct claim, in_arrivals);
        uint64_t left_ms = less(oldest->since_ms + admission->terms->queue_wait_ms, uv_now(admission->loop));
        if (left_ms > 0) {
            alarm_set(admission->alarm, left_ms);
            return;
        }
        turn_away(admission, oldest, "none came free in time (--queue-wait)");
    }
}

void admission_give_back(struct admission *admission, struct room room) {
    struct room *used = &admission->used;
    *used = (struct room){used->sandboxes - room.sandboxes, used->cpus - room.cpus,
                          used->memory_bytes - room.memory_bytes, used->disk_bytes - room.disk_bytes};
    if (admission->waiting) alarm_set(admission->alarm, 0);
}

static struct line *line_of(struct admission *admission, const char *owner) {
    LIST_EACH (struct line, line, &admission->lines, in_lines)
        if (strcmp(claim_at(line->claims.next)->owner, owner) == 0) return line;
    return NULL;
}

static int join(struct admission *admission, struct claim *claim) {
    struct line *line = line_of(admission, claim->owner);
    if (!line) {
        if (!(line = calloc(1, sizeof *line))) return -1;
        list_init(&line->claims);
        list_append(&admission->lines, &line->in_lines);
    }
    claim->line = line;

    list_append(&line->claims, &claim->in_line);
    struct list *later = &admission->arrivals;
    while (later->prev != &admission->arrivals &&
           CONTAINER_OF(later->prev, struct claim, in_arrivals)->since_ms > claim->since_ms)
        later = later->prev;
    list_append(later, &claim->in_arrivals);
    line->length++;
    admission->waiting++;
    alarm_set(admission->alarm, 0);
    return 0;
}

/* So that one owner cannot keep the others out of a full queue, it is the longest line that loses its last.
 */
static struct claim *last_of_longest(struct admission *admission, struct line *longest) {
    LIST_EACH (struct line, line, &admission->lines, in_lines)
        if (line->length > longest->length) longest = line;
    return claim_at(longest->claims.prev);
}

static int check_possible(const struct admission *admission, const struct claim *claim, struct error *err) {
    const char *lacking = shortage(claim->room, admission->capacity);
    if (admission_check_disk(admission, err) < 0) return -1;
    if (!lacking) return 0;
    error_format(err, EINVAL, "even when idle, the server does not have enough %s for that", lacking);
    return error_remedy(err, "ask for less, or change that setting");
}

void admission_ask(struct admission *admission, struct claim *claim) {
    struct error refusal;
    if (check_possible(admission, claim, &refusal) < 0)
        claim->on_decided(claim, &refusal);
    else if (admission->waiting == 0 && !shortage_for(admission, claim))
        grant(admission, claim);
    else if (join(admission, claim) < 0)
        claim->on_decided(claim, &NO_MEMORY);
    else if (admission->waiting > admission->terms->queue_length)
        turn_away(admission, last_of_longest(admission, claim->line), "its queue is full (--queue-length)");
}

int admission_open(struct admission *admission, uv_loop_t *loop, const struct terms *terms, const char *home,
                   uint64_t descriptors, struct error *err) {
    *admission = (struct admission){.loop = loop, .terms = terms, .home = home};
    list_init(&admission->lines);
    list_init(&admission->arrivals);
    admission->capacity = (struct room){
        .sandboxes = MIN(descriptors / DESCRIPTORS_A_SANDBOX, OR_DEFAULT(terms->max_sandboxes, UINT64_MAX)),
        .cpus = times(uv_available_parallelism(), terms->cpu_overcommit),
        .memory_bytes = spare_memory_bytes(terms),
        .disk_bytes = times(spare_disk_bytes(admission), terms->disk_overcommit),
    };
    admission->alarm = alarm_open(loop, review, admission);
    return admission->alarm ? 0 : error_no_memory(err);
}

void admission_close(struct admission *admission, const struct error *refusal) {
    while (admission->waiting) {
        struct claim *claim = CONTAINER_OF(admission->arrivals.next, struct claim, in_arrivals);
        admission_withdraw(admission, claim);
        claim->on_decided(claim, refusal);
    }
    alarm_close(&admission->alarm);
}
