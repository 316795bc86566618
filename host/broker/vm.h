/* The broker's hold on one VM, through the keeper process that owns it. */
#pragma once

#include "host/keeper/control.h"
#include "host/loop/handles.h"

struct vm {
    void (*on_report)(struct vm *vm, const struct control *report); /* any but the last */
    void (*on_room)(struct vm *vm);                                 /* it is no longer backed up */
    /* The VM's processes and files are gone, unless the keeper itself was killed or the VM was left. */
    void (*on_gone)(struct vm *vm, const struct ended *ended);

    pid_t keeper;
    struct watch *control, *process;
    struct buffer in, out;
    struct frame_reader reader;
    bool is_adopted, awaits_answer, is_detached, is_leaving;
    bool is_backed_up; /* the socket has not taken all that it was offered */
    bool lacked_memory;
    struct control last; /* the keeper's latest message */
};

/* Set the callbacks and zero the rest first. Unless this fails, on_gone follows. */
int vm_start(struct vm *vm, uv_loop_t *loop, const char *keeper_path, const struct plan *plan,
             struct error *err);
/* The same for the keeper whose socket `fd` is connected to, which this takes. */
int vm_adopt(struct vm *vm, uv_loop_t *loop, int fd, struct error *err);

/* An order that cannot be queued stops the VM. */
void vm_order(struct vm *vm, const struct control *order);
/* Its two halves. A flush returns whether all has been sent. */
void vm_queue(struct vm *vm, const struct control *order);
bool vm_flush(struct vm *vm);

void vm_detach(struct vm *vm);
void vm_kill(struct vm *vm);
/* Lets a detached VM run on. on_gone follows once its keeper is free for another broker. */
void vm_leave(struct vm *vm);
/* Stops waiting for an adopted keeper that is stuck. on_gone runs at once, if it has not yet. */
void vm_hang_up(struct vm *vm);

static inline bool vm_is_there(const struct vm *vm) {
    return vm->process;
}
