#include "host/keeper/control.h"

/* clang-format off */
static const struct field *const fields[CONTROL_COUNT] = {
    [CONTROL_PLAN] = FIELDS(
        FIELD(struct plan, sandboxes), FIELD(struct plan, id), FIELD(struct plan, sweep),
        FIELD(struct plan, init), FIELD(struct plan, device), FIELD(struct plan, kernel),
        FIELD(struct plan, modules), FIELD(struct plan, image), FIELD(struct plan, cgroup),
        FIELD(struct plan, vmm), FIELD(struct plan, uses_kvm), FIELD(struct plan, cpus),
        FIELD(struct plan, memory_bytes), FIELD(struct plan, disk_bytes), FIELD(struct plan, lifetime_ms),
        FIELD(struct plan, initrd), FIELD(struct plan, converter)),
    [CONTROL_LIFETIME] = FIELDS(FIELD(struct lifetime, left_ms)),
    [CONTROL_ENDED] = FIELDS(
        FIELD(struct ended, ending), FIELD(struct ended, error), FIELD(struct ended, message),
        FIELD(struct ended, remedy), FIELD(struct ended, console)),
};
/* clang-format on */

const struct vocabulary control_vocabulary = {fields, CONTROL_COUNT, sizeof(struct control)};
