/* Leaves a detached sandbox standing still, which needs nothing of its guest and no way to save it. */
#include "host/broker/boundary.h"
#include "host/broker/sandbox.h"

static int check_halt(const kiln_sandbox *sandbox, struct error *err) {
    if (sandbox_check_open(sandbox, err) < 0) return -1;
    if (!(sandbox->options.flags & KILN_SANDBOX_DETACHED)) {
        error_format(err, EINVAL, "only a detached sandbox can be halted");
        return error_remedy(err, "create it with KILN_SANDBOX_DETACHED");
    }
    if (sandbox->told_ready && sandbox->saving.phase == NOT_SAVING && !saving_owes_callback(sandbox))
        return 0;
    error_format(err, EBUSY, "the sandbox is starting, being saved, or paused");
    return error_remedy(err, "wait until it runs");
}

int kiln_sandbox_halt(kiln_sandbox *sandbox, kiln_error *err) {
    struct error fault;
    if (check_halt(sandbox, &fault) < 0) return error_export(&fault, err);
    vm_order(&sandbox->kept.vm, &(struct control){.type = CONTROL_HALT});
    kiln_sandbox_close(sandbox);
    return 0;
}
