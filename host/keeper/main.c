/* kiln-keeper: owns one VM, from outside its jail. It ends the VM when the broker asks or dies, or when the
 * sandbox's lifetime is over, and it cleans up before it reports.
 *
 * `kiln-keeper try PROGRAM...` runs a program in a jail, to see whether that works. */
#include "host/keeper/jail.h"
#include "host/keeper/machine.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

struct keeper {
    struct machine machine;
    struct buffer in;
    struct frame_reader reader;
    int signal_fd;
    uint64_t deadline_ms; /* 0 for none */
    struct error error;
};

enum { GOING_ON = -1 }; /* or else an enum ending */

static void tell_broker(const struct control *message) {
    AUTO(buffer_free) struct buffer out = {0};
    struct error ignored;
    if (frame_write(&out, &control_vocabulary, message, &ignored) == 0)
        write_all(CONTROL_FD, buffer_bytes(&out).data, out.len);
}

static void set_lifetime(struct keeper *keeper, uint64_t left_ms) {
    keeper->deadline_ms = left_ms ? monotonic_ms() + left_ms : 0;
}

static int take_orders(struct keeper *keeper) {
    struct control order;
    int got;
    while ((got = frame_read(&keeper->reader, &keeper->in, &control_vocabulary, &order, &keeper->error)) > 0)
        if (order.type == CONTROL_LIFETIME) set_lifetime(keeper, order.lifetime.left_ms);
    return got < 0 ? ENDING_FAULT : GOING_ON;
}

static int take_signal(struct keeper *keeper) {
    struct signalfd_siginfo signal = {0};
    if (read(keeper->signal_fd, &signal, sizeof signal) < 0) return GOING_ON;
    if (signal.ssi_signo != SIGCHLD) {
        error_format(&keeper->error, EINTR, "the VM's keeper was sent SIG%s",
                     sigabbrev_np((int)signal.ssi_signo));
        return ENDING_FAULT;
    }
    int state = machine_check(&keeper->machine, &keeper->error);
    return state > 0 ? GOING_ON : state == 0 ? ENDING_POWERED_OFF : ENDING_FAULT;
}

static int wait_for_event(struct keeper *keeper) {
    struct console *console = &keeper->machine.console;
    uint64_t now_ms = monotonic_ms(), rest_until_ms = console_rest_until_ms(console);
    if (keeper->deadline_ms && now_ms >= keeper->deadline_ms) return ENDING_LIFETIME;

    bool is_resting = now_ms < rest_until_ms;
    uint64_t wake_ms =
        MIN(OR_DEFAULT(keeper->deadline_ms, UINT64_MAX), is_resting ? rest_until_ms : UINT64_MAX);
    struct pollfd events[] = {
        {CONTROL_FD, POLLIN, 0}, {keeper->signal_fd, POLLIN, 0}, {is_resting ? -1 : console->fd, POLLIN, 0}};
    poll(events, COUNT_OF(events), (int)MIN(wake_ms - now_ms, INT_MAX));

    if (events[2].revents) console_read(console);
    if (events[1].revents) return take_signal(keeper);
    if (events[0].revents && buffer_read(&keeper->in, CONTROL_FD, 4 * KIB) <= 0) return ENDING_STOPPED;
    return GOING_ON;
}

static int keep(struct keeper *keeper, const struct plan *plan) {
    set_lifetime(keeper, plan->lifetime_ms);
    if (machine_start(&keeper->machine, plan, &keeper->error) < 0) return ENDING_FAULT;
    tell_broker(&(struct control){.type = CONTROL_RUNNING});
    int ending = GOING_ON;
    while (ending == GOING_ON && (ending = take_orders(keeper)) == GOING_ON) ending = wait_for_event(keeper);
    return ending;
}

/* Signals become events, so that nothing but SIGKILL can end the keeper before it has cleaned up. */
static int open_signal_fd(void) {
    static const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigset_t mask;
    sigemptyset(&mask);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) sigaddset(&mask, numbers[i]);
    int fd = signalfd(-1, &mask, SFD_CLOEXEC);
    sigaddset(&mask, SIGPIPE);
    sigaddset(&mask, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &mask, NULL);
    return fd;
}

static int try_jail(const char *const *argv) {
    struct error err;
    pid_t pid = jail_start(
        &(struct jail){.argv = argv, .log_fd = STDOUT_FILENO, .cgroup_fd = -1, .max_file_bytes = MIB}, &err);
    int status = pid < 0 ? -1 : program_wait(pid, argv[0], &err);
    if (pid < 0) puts(err.message);
    while (wait(NULL) > 0) continue;
    return status < 0;
}

int main(int argc, char **argv) {
    /* A jail's inner processes become the keeper's to wait for once their bubblewrap has gone. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (argc > 2 && strcmp(argv[1], "try") == 0) return try_jail((const char *const *)argv + 2);

    struct keeper keeper = {.signal_fd = open_signal_fd()};
    AUTO(frame_reader_free) struct frame_reader plan_reader = {0}; /* holds the plan's strings */
    struct control first;
    int got;
    while ((got = frame_read(&plan_reader, &keeper.in, &control_vocabulary, &first, &keeper.error)) == 0)
        if (buffer_read(&keeper.in, CONTROL_FD, 4 * KIB) <= 0) break;
    if (got <= 0 || first.type != CONTROL_PLAN || keeper.signal_fd < 0 || chdir("/") < 0) {
        fputs("kiln-keeper: this program is started by libkiln; try `kiln run`\n", stderr);
        return 1;
    }

    int ending = keep(&keeper, &first.plan);
    machine_stop(&keeper.machine);
    struct ended ended = {(uint64_t)ending, (uint64_t)keeper.error.code, keeper.error.message,
                          keeper.error.remedy, buffer_bytes(&keeper.machine.console.tail)};
    tell_broker(&(struct control){CONTROL_ENDED, .ended = ended});
    return 0;
}
