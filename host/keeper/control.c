#include "host/keeper/control.h"

/* clang-format off */
static const struct field *const fields[CONTROL_COUNT] = {
    [CONTROL_PLAN] = FIELDS(
        FIELD(struct plan, sandboxes), FIELD(struct plan, id), FIELD(struct plan, sweep),
        FIELD(struct plan, init), FIELD(struct plan, device), FIELD(struct plan, kernel),
        FIELD(struct plan, modules), FIELD(struct plan, image), FIELD(struct plan, cgroup),
        FIELD(struct plan, vmm), FIELD(struct plan, uses_kvm), FIELD(struct plan, cpus),
        FIELD(struct plan, memory_bytes), FIELD(struct plan, disk_bytes), FIELD(struct plan, lifetime_ms),
        FIELD(struct plan, initrd), FIELD(struct plan, converter), FIELD(struct plan, restoring_vmm),
        FIELD(struct plan, is_background), FIELD(struct plan, patience_ms), FIELD(struct plan, snapshots),
        FIELD(struct plan, templates), FIELD(struct plan, template), FIELD(struct plan, fingerprint),
        FIELD(struct plan, template_quota_bytes), FIELD(struct plan, distrusts_template),
        FIELD(struct plan, snapshot), FIELD(struct plan, is_cold), FIELD(struct plan, consumes_snapshot)),
    [CONTROL_RUNNING] = FIELDS(FIELD(struct running, is_from_template), FIELD(struct running, makes_template)),
    [CONTROL_SESSION] = FIELDS(FIELD(struct piece, bytes)),
    [CONTROL_SAVE] = FIELDS(
        MANIFEST_FIELDS, FIELD(struct save, purpose), FIELD(struct save, name), FIELD(struct save, settings),
        FIELD(struct save, patience_ms), FIELD(struct save, is_image_lent)),
    [CONTROL_SAVED] = FIELDS(
        FIELD(struct saved, error), FIELD(struct saved, message), FIELD(struct saved, remedy),
        FIELD(struct saved, stored_bytes), FIELD(struct saved, has_memory)),
    [CONTROL_LIFETIME] = FIELDS(FIELD(struct lifetime, left_ms)),
    [CONTROL_ENDED] = FIELDS(
        FIELD(struct ended, ending), FIELD(struct ended, error), FIELD(struct ended, message),
        FIELD(struct ended, remedy), FIELD(struct ended, console), FIELD(struct ended, is_from_template)),
};
/* clang-format on */

const struct vocabulary control_vocabulary = {fields, CONTROL_COUNT, sizeof(struct control)};
