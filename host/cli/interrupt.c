/* Turns the signals that ask kiln to end into first a request, then an order. */
#include "host/cli/interrupt.h"

#include <signal.h>
#include <uv.h>

/* timeout(1) signals both its child and its group, and a hang-up comes from both the kernel and the shell.
 * Such an echo is not someone insisting. */
#define ECHO_MS 100

const int interrupt_signals[INTERRUPT_COUNT] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

static struct {
    bool (*forward)(int signal, void *data);
    void *data;
    uint64_t grace_ms;
    uv_signal_t handles[INTERRUPT_COUNT];
    uv_timer_t grace;

    int signal;
    uint64_t received_ms;
    bool is_urgent;
} interrupt;

/* nohup's wish is kept. SIGINT and SIGQUIT are ignored in any script's `kiln ... &` with nobody asking for
 * it, and there an interrupted script should not leave a VM behind. */
static bool is_wanted(int signal) {
    struct sigaction now;
    return signal != SIGHUP || sigaction(signal, NULL, &now) < 0 || now.sa_handler != SIG_IGN;
}

static void do_nothing(int signal) {
    (void)signal;
}

void interrupt_catch_early(void (*handler)(int signal)) {
    struct sigaction action = {.sa_handler = handler};
    sigemptyset(&action.sa_mask);
    for (int i = 0; i < INTERRUPT_COUNT; i++) sigaddset(&action.sa_mask, interrupt_signals[i]);
    for (int i = 0; i < INTERRUPT_COUNT; i++)
        if (is_wanted(interrupt_signals[i])) sigaction(interrupt_signals[i], &action, NULL);
    pthread_sigmask(SIG_UNBLOCK, &action.sa_mask, NULL);

    /* A broken pipe is an error to handle. Unlike SIG_IGN, a handler is not passed on to children. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_RESTART}, NULL);
}

static void on_grace_over(uv_timer_t *timer) {
    (void)timer;
    interrupt.is_urgent = true;
}

static void on_signal(uv_signal_t *handle, int signal) {
    if (interrupt.signal) {
        bool is_echo = signal == interrupt.signal && uv_now(handle->loop) - interrupt.received_ms < ECHO_MS;
        interrupt.is_urgent |= !is_echo;
        return;
    }
    interrupt.signal = signal;
    interrupt.received_ms = uv_now(handle->loop);
    interrupt.is_urgent = !interrupt.forward || !interrupt.forward(signal, interrupt.data);
    uv_timer_start(&interrupt.grace, on_grace_over, interrupt.grace_ms, 0);
}

void interrupt_catch(bool (*forward)(int signal, void *data), void *data, uint64_t grace_ms) {
    interrupt.forward = forward;
    interrupt.data = data;
    interrupt.grace_ms = grace_ms;
    uv_timer_init(uv_default_loop(), &interrupt.grace);
    uv_unref((uv_handle_t *)&interrupt.grace);
    for (int i = 0; i < INTERRUPT_COUNT; i++) {
        if (!is_wanted(interrupt_signals[i])) continue;
        uv_signal_init(uv_default_loop(), &interrupt.handles[i]);
        uv_signal_start(&interrupt.handles[i], on_signal, interrupt_signals[i]);
        uv_unref((uv_handle_t *)&interrupt.handles[i]);
    }
}

int interrupt_received(void) {
    return interrupt.signal;
}

bool interrupt_is_urgent(void) {
    return interrupt.is_urgent;
}
