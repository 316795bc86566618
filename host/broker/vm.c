#include "host/broker/vm.h"

#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

/* Orders are few and small, so a socket that cannot take one has a keeper that is stuck. */
static int send_order(struct vm *vm, const struct control *order, struct error *err) {
    AUTO(buffer_free) struct buffer out = {0};
    if (frame_write(&out, &control_vocabulary, order, err) < 0) return -1;
    if (vm->control && buffer_send(&out, vm->control->fd) == 0 && out.len == 0) return 0;
    return error_set(err, EAGAIN, "the VM's keeper is not taking orders");
}

static void read_reports(void *data) {
    struct vm *vm = data;
    ssize_t len;
    while ((len = buffer_read(&vm->in, vm->control->fd, 4 * KIB)) > 0) continue;
    bool is_over = len == 0 || errno != EAGAIN;
    vm->lacked_memory |= len < 0 && errno == ENOMEM;

    struct error ignored;
    int got;
    while ((got = frame_read(&vm->reader, &vm->in, &control_vocabulary, &vm->last, &ignored)) > 0)
        if (vm->last.type == CONTROL_RUNNING) vm->on_running(vm);
    vm->lacked_memory |= got < 0;
    /* Closing stops the VM, which is all that is left to do once a report has been missed. */
    if (is_over || vm->lacked_memory) watch_close(&vm->control);
}

/* Through a pidfd, since SIGCHLD belongs to the caller. */
static void on_keeper_exit(void *data) {
    struct vm *vm = data;
    if (vm->control) read_reports(vm);
    watch_close(&vm->control);
    watch_close(&vm->process);

    struct error fault = {.message = "the VM's keeper left without a word"};
    program_wait(vm->keeper, "the VM's keeper", &fault);
    struct ended unexplained = {ENDING_FAULT, ECONNABORTED, fault.message, .remedy = ""};
    if (vm->lacked_memory) unexplained = (struct ended){ENDING_FAULT, ENOMEM, "out of memory", .remedy = ""};
    vm->on_gone(vm, vm->last.type == CONTROL_ENDED && !vm->lacked_memory ? &vm->last.ended : &unexplained);
    buffer_free(&vm->in);
    frame_reader_free(&vm->reader);
}

static int watch_keeper(struct vm *vm, uv_loop_t *loop, int control_fd, struct error *err) {
    vm->control = watch_open(loop, control_fd, read_reports, vm);
    int process_fd = vm->control ? pidfd_open(vm->keeper, 0) : -1;
    vm->process = process_fd < 0 ? NULL : watch_open(loop, process_fd, on_keeper_exit, vm);
    return vm->process ? 0 : error_errno(err, "watch the VM's keeper");
}

int vm_start(struct vm *vm, uv_loop_t *loop, const char *keeper_path, const struct plan *plan,
             struct error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "start the VM's keeper");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];

    /* In a session of its own, so that a Ctrl-C meant for the caller does not reach it. */
    struct spawn spawn = {.argv = (const char *const[]){keeper_path, NULL},
                          .fds = (const int[]){-1, -1, -1, [CONTROL_FD] = theirs},
                          .fd_count = CONTROL_FD + 1,
                          .own_session = true};
    vm->keeper = program_spawn(&spawn, err);
    if (vm->keeper < 0) return -1;
    if (watch_keeper(vm, loop, take_fd(&ours), err) == 0 &&
        send_order(vm, &(struct control){CONTROL_PLAN, .plan = *plan}, err) == 0)
        return 0;

    /* It has no plan, and so nothing to clean up. */
    struct error ignored;
    watch_close(&vm->control);
    watch_close(&vm->process);
    kill(vm->keeper, SIGKILL);
    program_wait(vm->keeper, "", &ignored);
    return -1;
}

int vm_set_lifetime(struct vm *vm, uint64_t left_ms, struct error *err) {
    return send_order(vm, &(struct control){CONTROL_LIFETIME, .lifetime = {left_ms}}, err);
}

void vm_kill(struct vm *vm) {
    if (vm->control) shutdown(vm->control->fd, SHUT_WR);
}
