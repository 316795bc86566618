#include "host/keeper/vigil.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

struct vigil vigil = {.ending = GOING_ON};

static struct buffer orders;
static struct frame_reader order_reader;
static int signal_fd;
static uint64_t end_of_life_ms;

void tell_broker(const struct control *report) {
    AUTO(buffer_free) struct buffer out = {0};
    struct error ignored;
    if (frame_write(&out, &control_vocabulary, report, &ignored) == 0)
        write_all(CONTROL_FD, buffer_bytes(&out).data, out.len);
}

int vigil_end(enum ending ending, const struct error *err) {
    if (vigil.ending != GOING_ON) return -1;
    vigil.ending = (int)ending;
    if (err) vigil.error = *err;
    return -1;
}

static void set_lifetime(uint64_t left_ms) {
    end_of_life_ms = left_ms ? monotonic_ms() + left_ms : FOR_EVER;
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

int vigil_begin(struct plan *plan, struct frame_reader *reader) {
    struct control first;
    int got;
    signal_fd = open_signal_fd();
    while ((got = frame_read(reader, &orders, &control_vocabulary, &first, &vigil.error)) == 0)
        if (buffer_read(&orders, CONTROL_FD, 4 * KIB) <= 0) break;
    if (got <= 0 || first.type != CONTROL_PLAN || signal_fd < 0) return -1;
    *plan = first.plan;
    set_lifetime(plan->lifetime_ms);
    return 0;
}

/* Returns whether there were any. */
static bool take_orders(void) {
    struct control order;
    struct error err;
    int got, count = 0;
    for (; (got = frame_read(&order_reader, &orders, &control_vocabulary, &order, &err)) > 0; count++) {
        if (order.type == CONTROL_LIFETIME)
            set_lifetime(order.lifetime.left_ms);
        else
            vigil.on_order(&order, &order_reader);
    }
    if (got < 0) vigil_end(ENDING_FAULT, &err);
    return count > 0;
}

static void take_signal(void) {
    struct signalfd_siginfo signal = {0};
    struct error err;
    if (read(signal_fd, &signal, sizeof signal) < 0) return;
    if (signal.ssi_signo != SIGCHLD) {
        error_format(&err, EINTR, "the VM's keeper was sent SIG%s", sigabbrev_np((int)signal.ssi_signo));
        vigil_end(ENDING_FAULT, &err);
        return;
    }
    int state = machine_check(vigil.machine, &err);
    if (state <= 0) vigil_end(state == 0 ? ENDING_POWERED_OFF : ENDING_FAULT, state == 0 ? NULL : &err);
}

static bool wait_for_event(struct pollfd wanted, uint64_t until_ms) {
    struct console *console = &vigil.machine->console;
    uint64_t now_ms = monotonic_ms(), rest_until_ms = console_rest_until_ms(console);
    bool is_resting = now_ms < rest_until_ms;
    uint64_t wake_ms = MAX(now_ms, MIN(MIN(until_ms, end_of_life_ms), is_resting ? rest_until_ms : FOR_EVER));
    struct pollfd events[] = {
        {CONTROL_FD, POLLIN, 0}, {signal_fd, POLLIN, 0}, {is_resting ? -1 : console->fd, POLLIN, 0}, wanted};
    poll(events, COUNT_OF(events), (int)MIN(wake_ms - now_ms, INT_MAX));

    if (events[2].revents) console_read(console);
    if (events[1].revents) take_signal();
    if (events[0].revents && buffer_read(&orders, CONTROL_FD, SESSION_PIECE_BYTES) <= 0)
        vigil_end(ENDING_STOPPED, NULL);
    take_orders();
    if (monotonic_ms() >= end_of_life_ms) vigil_end(ENDING_LIFETIME, NULL);
    return events[3].revents;
}

int vigil_poll(int fd, short events, uint64_t until_ms, struct error *err) {
    bool is_ready = vigil.ending == GOING_ON && !take_orders() &&
                    wait_for_event((struct pollfd){fd, events, 0}, until_ms);
    return vigil.ending == GOING_ON ? is_ready : error_set(err, ECANCELED, "the sandbox ended");
}

int vigil_await(int fd, short events, uint64_t until_ms, struct error *err) {
    /* First, so that a peer that never stops talking meets the deadline too. */
    while (monotonic_ms() < until_ms) {
        int is_ready = vigil_poll(fd, events, until_ms, err);
        if (is_ready) return MIN(is_ready, 0);
    }
    return error_set(err, ETIMEDOUT, "the VMM did not answer in time");
}

int vigil_carry_on(struct error *err) {
    return vigil_poll(-1, 0, 0, err);
}
