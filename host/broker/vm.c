#include "host/broker/vm.h"

#include "host/broker/reaper.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#define MAX_READS_A_TURN 16
#define UNANSWERED                                                                                      \
    ((struct ended){ENDING_FAULT, ENOENT, "the sandbox ended or was paused before it could be adopted", \
                    .remedy = ""})

static void send_orders(struct vm *vm) {
    if (buffer_send(&vm->out, vm->control->fd) < 0 || vm->out.len == 0) buffer_free(&vm->out);
    vm->is_backed_up = vm->out.len > 0;
    watch_for_writing(vm->control, vm->is_backed_up);
    if (vm->is_leaving && !vm->is_backed_up) shutdown(vm->control->fd, SHUT_WR);
}

/* Takes no memory. */
static void stop_keeper(struct vm *vm) {
    if (!vm->is_detached)
        shutdown(vm->control->fd, SHUT_WR);
    else if (vm->awaits_answer || vm->is_leaving)
        vm->is_leaving = shutdown(vm->control->fd, SHUT_RDWR) == 0; /* it may be another broker's */
    else
        pidfd_send_signal(vm->process->fd, SIGTERM, NULL, 0);
}

/* Returns whether there may be more to read. */
static bool read_reports(struct vm *vm) {
    ssize_t len = 1;
    for (int reads = 0; reads < MAX_READS_A_TURN && len > 0; reads++)
        len = buffer_read(&vm->in, vm->control->fd, 16 * KIB);
    bool is_over = len == 0 || (len < 0 && errno != EAGAIN);
    vm->lacked_memory |= len < 0 && errno == ENOMEM;

    struct error ignored;
    int got;
    while ((got = frame_read(&vm->reader, &vm->in, &control_vocabulary, &vm->last, &ignored)) > 0) {
        vm->awaits_answer = false;
        if (vm->last.type != CONTROL_ENDED) vm->on_report(vm, &vm->last);
    }
    vm->lacked_memory |= got < 0;
    if (vm->last.type != CONTROL_ENDED && vm->in.len == 0) {
        buffer_free(&vm->in);
        frame_reader_free(&vm->reader);
    }
    /* That is all that is left to do once a report has been missed. */
    if (vm->lacked_memory) stop_keeper(vm);
    if (is_over || vm->lacked_memory) watch_close(&vm->control);
    return vm->control && len > 0;
}

static void finish(struct vm *vm, struct ended ended) {
    watch_close(&vm->control);
    watch_close(&vm->process);
    if (vm->last.type == CONTROL_ENDED) ended = vm->last.ended;
    if (vm->lacked_memory) ended = (struct ended){ENDING_FAULT, ENOMEM, "out of memory", .remedy = ""};

    /* Its owner may start the next VM in its place at once. */
    struct vm past = *vm;
    *vm = (struct vm){0};
    past.on_gone(vm, &ended);
    buffer_free(&past.in);
    buffer_free(&past.out);
    frame_reader_free(&past.reader);
}

static void on_control_ready(void *data) {
    struct vm *vm = data;
    bool was_backed_up = vm->is_backed_up;
    send_orders(vm);
    if (was_backed_up && !vm->is_backed_up) vm->on_room(vm);
    read_reports(vm);
    if (vm->control || !(vm->is_leaving || vm->awaits_answer)) return;
    if (!vm->is_adopted) reap_later(vm->process->fd);
    finish(vm, vm->awaits_answer ? UNANSWERED : (struct ended){.ending = ENDING_STOPPED});
}

/* Through a pidfd, since SIGCHLD belongs to the caller. */
static void on_keeper_exit(void *data) {
    struct vm *vm = data;
    while (vm->control && read_reports(vm)) continue;
    struct error fault = {.message = "the VM's keeper left without a word"};
    if (!vm->is_adopted) program_wait(vm->keeper, "the VM's keeper", &fault);
    finish(vm, vm->awaits_answer ? UNANSWERED
                                 : (struct ended){ENDING_FAULT, ECONNABORTED, fault.message, .remedy = ""});
}

static int watch_keeper(struct vm *vm, uv_loop_t *loop, int control_fd, struct error *err) {
    vm->control = watch_open(loop, control_fd, on_control_ready, vm);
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
        frame_write(&vm->out, &control_vocabulary, &(struct control){CONTROL_PLAN, .plan = *plan}, err) ==
            0) {
        send_orders(vm);
        return 0;
    }

    /* It has no plan, and so nothing to clean up. */
    struct error ignored;
    watch_close(&vm->control);
    watch_close(&vm->process);
    buffer_free(&vm->out);
    kill(vm->keeper, SIGKILL);
    program_wait(vm->keeper, "", &ignored);
    return -1;
}

int vm_adopt(struct vm *vm, uv_loop_t *loop, int fd, struct error *err) {
    struct ucred keeper = {0};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &keeper, &(socklen_t){sizeof keeper});
    vm->keeper = keeper.pid;
    vm->is_adopted = vm->awaits_answer = vm->is_detached = true;
    if (watch_keeper(vm, loop, fd, err) < 0) {
        watch_close(&vm->control);
        return -1;
    }
    vm_order(vm, &(struct control){CONTROL_KNOCK, .knock = {CONTROL_VERSION, .adopts = true}});
    return 0;
}

void vm_queue(struct vm *vm, const struct control *order) {
    struct error ignored;
    if (vm->control && !vm->is_leaving)
        vm->lacked_memory |= frame_write(&vm->out, &control_vocabulary, order, &ignored) < 0;
}

bool vm_flush(struct vm *vm) {
    if (!vm->control) return false;
    if (vm->lacked_memory)
        stop_keeper(vm);
    else
        send_orders(vm);
    return !vm->lacked_memory && !vm->is_backed_up;
}

void vm_order(struct vm *vm, const struct control *order) {
    vm_queue(vm, order);
    vm_flush(vm);
}

void vm_detach(struct vm *vm) {
    vm_order(vm, &(struct control){.type = CONTROL_DETACH});
    vm->is_detached = true;
}

void vm_kill(struct vm *vm) {
    if (vm->is_detached)
        vm_order(vm, &(struct control){.type = CONTROL_KILL});
    else if (vm->control)
        stop_keeper(vm);
}

void vm_leave(struct vm *vm) {
    vm->is_leaving = true;
    vm_flush(vm);
}

void vm_hang_up(struct vm *vm) {
    if (vm_is_there(vm)) finish(vm, (struct ended){.ending = ENDING_STOPPED});
}
