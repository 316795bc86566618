#include "host/keeper/control.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <poll.h>
#include <sys/socket.h>

/* clang-format off */
static const struct field *const fields[CONTROL_COUNT] = {
    [CONTROL_PLAN] = FIELDS(
        FIELD(struct plan, sandboxes), FIELD(struct plan, id), FIELD(struct plan, sweep),
        FIELD(struct plan, init), FIELD(struct plan, device), FIELD(struct plan, kernel),
        FIELD(struct plan, modules), FIELD(struct plan, image), FIELD(struct plan, cgroup),
        FIELD(struct plan, bridge),
        FIELD(struct plan, vmm), FIELD(struct plan, uses_kvm), FIELD(struct plan, cpus),
        FIELD(struct plan, memory_bytes), FIELD(struct plan, disk_bytes), FIELD(struct plan, lifetime_ms),
        FIELD(struct plan, initrd), FIELD(struct plan, converter), FIELD(struct plan, restoring_vmm),
        FIELD(struct plan, is_background), FIELD(struct plan, patience_ms), FIELD(struct plan, snapshots),
        FIELD(struct plan, templates), FIELD(struct plan, template), FIELD(struct plan, fingerprint),
        FIELD(struct plan, template_quota_bytes), FIELD(struct plan, maker_patience_ms),
        FIELD(struct plan, distrusts_template),
        FIELD(struct plan, snapshot), FIELD(struct plan, is_cold), FIELD(struct plan, consumes_snapshot),
        FIELD(struct plan, volumes), FIELD(struct plan, mounts), FIELD(struct plan, has_volume_devices),
        FIELD(struct plan, driver), FIELD(struct plan, disk_bytes_per_s), FIELD(struct plan, disk_ops_per_s),
        FIELD(struct plan, max_host_bytes), FIELD(struct plan, max_host_tasks), FIELD(struct plan, kernel_line),
        FIELD(struct plan, devices), FIELD(struct plan, memories), FIELD(struct plan, unpacked)),
    [CONTROL_RUNNING] = FIELDS(
        FIELD(struct running, is_from_template), FIELD(struct running, makes_template), FIELD(struct running, cid),
        FIELD(struct running, was_halted)),
    [CONTROL_SESSION] = FIELDS(FIELD(struct piece, bytes)),
    [CONTROL_SAVE] = FIELDS(
        MANIFEST_FIELDS, FIELD(struct save, purpose), FIELD(struct save, name), FIELD(struct save, settings),
        FIELD(struct save, patience_ms), FIELD(struct save, is_image_lent)),
    [CONTROL_SAVED] = FIELDS(
        FIELD(struct saved, error), FIELD(struct saved, message), FIELD(struct saved, remedy),
        FIELD(struct saved, stored_bytes), FIELD(struct saved, has_memory)),
    [CONTROL_LIFETIME] = FIELDS(
        FIELD(struct lifetime, left_ms), FIELD(struct lifetime, stands_still), FIELD(struct lifetime, halts)),
    [CONTROL_HOLD] = FIELDS(FIELD(struct hold, key), FIELD(struct hold, last_job_id), FIELD(struct hold, bytes)),
    [CONTROL_KNOCK] = FIELDS(FIELD(struct knock, version), FIELD(struct knock, adopts)),
    [CONTROL_ANSWER] = FIELDS(
        FIELD(struct answer, version), FIELD(struct answer, is_taken), FIELD(struct answer, life_left_ms),
        FIELD(struct answer, last_job_id)),
    [CONTROL_ENDED] = FIELDS(
        FIELD(struct ended, ending), FIELD(struct ended, error), FIELD(struct ended, message),
        FIELD(struct ended, remedy), FIELD(struct ended, console), FIELD(struct ended, is_from_template),
        FIELD(struct ended, cpu_ms)),
};
/* clang-format on */

const struct vocabulary control_vocabulary = {fields, CONTROL_COUNT, sizeof(struct control)};

int control_send(int fd, const struct control *message) {
    AUTO(buffer_free) struct buffer out = {0};
    struct error err;
    if (frame_write(&out, &control_vocabulary, message, &err) < 0) {
        errno = err.code;
        return -1;
    }
    for (ssize_t sent; out.len; buffer_consume(&out, (size_t)sent))
        if ((sent = TEMP_FAILURE_RETRY(send(fd, buffer_bytes(&out).data, out.len, MSG_NOSIGNAL))) < 0)
            return -1;
    return 0;
}

int control_await(int fd, unsigned patience_s, struct buffer *in, struct frame_reader *reader,
                  struct control *message) {
    struct error err;
    int got;
    while ((got = frame_read(reader, in, &control_vocabulary, message, &err)) == 0) {
        int ready = (int)TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)patience_s * 1000));
        ssize_t len = ready > 0 ? buffer_read(in, fd, 4 * KIB) : -1;
        if (ready == 0 || len == 0) errno = ready ? ECONNRESET : ETIMEDOUT;
        if (len <= 0) return -1;
    }
    if (got < 0) errno = err.code;
    return MIN(got, 0);
}
