#include "host/keeper/vigil.h"

#include "host/keeper/door.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

struct vigil vigil = {.ending = GOING_ON};

static struct buffer orders;
static struct frame_reader order_reader;
static int broker_fd = CONTROL_FD, signal_fd;

void tell_broker(const struct control *report) {
    if (!vigil_is_alone()) control_send(broker_fd, report);
}

bool vigil_is_alone(void) {
    return broker_fd < 0;
}

void vigil_take_broker(int fd, struct buffer *first_orders) {
    broker_fd = fd;
    orders = *first_orders;
    *first_orders = (struct buffer){0};
}

int vigil_end(enum ending ending, const struct error *err) {
    if (vigil.ending != GOING_ON) return -1;
    vigil.ending = (int)ending;
    if (err) vigil.error = *err;
    return -1;
}

void vigil_set_lifetime(struct lifetime lifetime) {
    vigil.lifetime = lifetime;
    vigil.end_of_life_ms =
        lifetime.left_ms && !lifetime.stands_still ? monotonic_ms() + lifetime.left_ms : FOR_EVER;
}

uint64_t vigil_life_left_ms(void) {
    if (vigil.end_of_life_ms == FOR_EVER) return vigil.lifetime.left_ms;
    return vigil.end_of_life_ms - MIN(monotonic_ms(), vigil.end_of_life_ms - 1);
}

static uint64_t death_ms(void) {
    return vigil.lifetime.halts ? FOR_EVER : vigil.end_of_life_ms;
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
    vigil_set_lifetime((struct lifetime){.left_ms = plan->lifetime_ms});
    return 0;
}

/* Returns whether there were any. */
static bool take_orders(void) {
    struct control order;
    struct error err;
    int got, count = 0;
    for (; (got = frame_read(&order_reader, &orders, &control_vocabulary, &order, &err)) > 0; count++) {
        if (order.type == CONTROL_LIFETIME)
            vigil_set_lifetime(order.lifetime);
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

/* An order that was cut short goes with its broker. */
static void read_orders(void) {
    if (buffer_read(&orders, broker_fd, SESSION_PIECE_BYTES) > 0) return;
    if (!vigil.is_detached) {
        vigil_end(ENDING_STOPPED, NULL);
        return;
    }
    close_fd(&broker_fd);
    buffer_free(&orders);
}

static bool wait_for_event(struct pollfd wanted, uint64_t until_ms) {
    struct console *console = &vigil.machine->console;
    uint64_t now_ms = monotonic_ms(), rest_until_ms = console_rest_until_ms(console);
    bool is_resting = now_ms < rest_until_ms;
    uint64_t wake_ms = MAX(now_ms, MIN(MIN(until_ms, death_ms()), is_resting ? rest_until_ms : FOR_EVER));
    /* A visitor is told that there is a broker only if that was seen to be alive after the knock. Without
     * one, visitors wait until the keeper has nothing else in hand. */
    enum { DOOR, BROKER, SIGNALS, CONSOLE, WANTED };
    struct pollfd events[] = {
        [DOOR] = {vigil_is_alone() ? -1 : vigil.machine->door_fd, POLLIN, 0},
        [BROKER] = {broker_fd, POLLIN, 0},
        [SIGNALS] = {signal_fd, POLLIN, 0},
        [CONSOLE] = {is_resting ? -1 : console->fd, POLLIN, 0},
        [WANTED] = wanted,
    };
    poll(events, COUNT_OF(events), (int)MIN(wake_ms - now_ms, INT_MAX));

    if (events[CONSOLE].revents) console_read(console);
    if (events[SIGNALS].revents) take_signal();
    if (events[BROKER].revents)
        read_orders();
    else if (events[DOOR].revents)
        door_answer();
    take_orders();
    if (monotonic_ms() >= death_ms()) vigil_end(ENDING_LIFETIME, NULL);
    return events[WANTED].revents;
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
