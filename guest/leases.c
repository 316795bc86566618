#include "guest/leases.h"

#include "guest/loop.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define HOSTLESS_MS 5000 /* a link that was only cut is back long before */
#define PIECE_BYTES (4 * KIB)

struct lease {
    struct list in_all;
    struct task expiry;
    uint64_t job_id;
    int fd;
    size_t len;
    char path[sizeof LEASE_FOLDER + NAME_MAX];
};

static struct {
    struct list all;
    struct task hostless;
    bool were_granted;
} leases;

/* By its descriptor, which reaches it even if the job has moved it, or has it open. */
static void end(struct lease *lease) {
    static const uint8_t zeros[PIECE_BYTES];
    for (size_t at = 0; at < lease->len; at += sizeof zeros)
        if (pwrite(lease->fd, zeros, MIN(sizeof zeros, lease->len - at), (off_t)at) < 0) break;
    if (ftruncate(lease->fd, 0) < 0 || (unlink(lease->path) < 0 && errno != ENOENT))
        fprintf(stderr, "kiln-init: remove %s: %m\n", lease->path);
    close(lease->fd);
    task_cancel(&lease->expiry);
    list_remove(&lease->in_all);
    free(lease);
}

static void on_expiry(struct task *task) {
    end(CONTAINER_OF(task, struct lease, expiry));
}

void leases_end(uint64_t job_id) {
    LIST_EACH (struct lease, lease, &leases.all, in_all)
        if (lease->job_id == job_id) end(lease);
}

void leases_end_all(void) {
    LIST_EACH (struct lease, lease, &leases.all, in_all) end(lease);
}

static void on_hostless(struct task *task) {
    (void)task;
    leases_end_all();
}

void leases_open(void) {
    list_init(&leases.all);
    leases.hostless.run = on_hostless;
}

void leases_set_hosted(bool has_host) {
    if (has_host)
        task_cancel(&leases.hostless);
    else if (!list_is_empty(&leases.all))
        task_schedule_at(&leases.hostless, monotonic_ms() + HOSTLESS_MS);
}

bool leases_were_granted(void) {
    return leases.were_granted;
}

/* ---- Granting ---- */

/* A byte at a time, as the kernel keeps copies of the wide registers. */
static int write_unmasked(int fd, const uint8_t *masked, const uint8_t *mask, size_t len) {
    uint8_t piece[PIECE_BYTES];
    volatile uint8_t *clear = piece;
    int status = 0;
    for (size_t at = 0; at < len && status == 0; at += sizeof piece) {
        size_t count = MIN(sizeof piece, len - at);
        for (size_t i = 0; i < count; i++) clear[i] = masked[at + i] ^ mask[at + i];
        status = write_all(fd, piece, count);
    }
    explicit_bzero(piece, sizeof piece);
    return status;
}

static int grant(uint64_t job_id, const struct leases *terms, size_t index, size_t at, struct error *err) {
    const char *name = terms->names[index];
    AUTO_FREE struct lease *fresh = malloc(sizeof *fresh);
    if (!fresh) return error_no_memory(err);
    *fresh = (struct lease){.expiry.run = on_expiry, .job_id = job_id, .len = terms->sizes.values[index]};
    if (strchr(name, '/') || fresh->len > terms->mask.len - at ||
        text_format(fresh->path, sizeof fresh->path, LEASE_FOLDER "%s", name) < 0)
        return error_set(err, EINVAL, "a lease is not well formed");
    unlink(fresh->path); /* a supervisor that was restarted may have left one */
    fresh->fd = open(fresh->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    if (fresh->fd < 0) return error_errno(err, "make %s", fresh->path);

    struct lease *lease = TAKE(fresh);
    uint64_t lease_ms = terms->times_ms.values[index];
    list_append(&leases.all, &lease->in_all);
    if (lease_ms) task_schedule_at(&lease->expiry, monotonic_ms() + lease_ms);
    leases.were_granted = true;
    return write_unmasked(lease->fd, terms->masked.data + at, terms->mask.data + at, lease->len) < 0
               ? error_errno(err, "write %s", lease->path)
               : 0;
}

static int grant_all(uint64_t job_id, const struct leases *terms, struct error *err) {
    size_t count = text_count(terms->names);
    struct statfs system;
    if (terms->sizes.count != count || terms->times_ms.count != count || terms->masked.len != terms->mask.len)
        return error_set(err, EINVAL, "a lease is not well formed");
    if ((mkdir(LEASE_FOLDER, 0711) < 0 && errno != EEXIST) || statfs(LEASE_FOLDER, &system) < 0)
        return error_errno(err, "make " LEASE_FOLDER);
    if (system.f_type != TMPFS_MAGIC)
        return error_set(err, ENOTSUP, "a lease would reach the disk, as " LEASE_FOLDER " is not on a tmpfs");
    for (size_t i = 0, at = 0; i < count; at += terms->sizes.values[i++])
        if (grant(job_id, terms, i, at, err) < 0) return -1;
    return 0;
}

static void wipe(struct bytes bytes) {
    if (bytes.len) explicit_bzero((void *)bytes.data, bytes.len);
}

int leases_grant(uint64_t job_id, const struct start *start, struct error *err) {
    if (!start->leases.names[0]) return 0;
    int status = grant_all(job_id, &start->leases, err);
    wipe(start->leases.masked);
    wipe(start->leases.mask);
    return status;
}

/* One that has gone has had its time already. */
int leases_hand_over(const struct start *start, uid_t uid, struct error *err) {
    for (const char *const *name = start->leases.names; name && *name; name++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, LEASE_FOLDER "%s", *name);
        if (lchown(path, uid, (gid_t)-1) < 0 && errno != ENOENT)
            return error_errno(err, "hand over %s", path);
    }
    return 0;
}
