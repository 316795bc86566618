/* The broker's hold on one VM, through the keeper process that owns it. */
#pragma once

#include "host/keeper/control.h"
#include "host/loop/handles.h"

struct vm {
    void (*on_report)(struct vm *vm, const struct control *report); /* any but the last */
    /* The VM's processes and files are gone, unless the keeper itself was killed. */
    void (*on_gone)(struct vm *vm, const struct ended *ended);

    pid_t keeper;
    struct watch *control, *process;
    struct buffer in, out;
    struct frame_reader reader;
    bool lacked_memory;
    struct control last; /* the keeper's latest message */
};

/* Set the callbacks and zero the rest first. Unless this fails, on_gone follows. */
int vm_start(struct vm *vm, uv_loop_t *loop, const char *keeper_path, const struct plan *plan,
             struct error *err);
/* An order that cannot be queued stops the VM. */
void vm_order(struct vm *vm, const struct control *order);
void vm_kill(struct vm *vm);

static inline bool vm_is_there(const struct vm *vm) {
    return vm->process;
}
