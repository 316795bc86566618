#include "host/build/calling_off.h"

#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#define TIDY_UP_S 5 /* after which the next task removes what is left */

static volatile sig_atomic_t is_called_off;
static uv_async_t waker;

static void on_signal(int signal) {
    if (signal == SIGPIPE || is_called_off) return;
    is_called_off = true;
    alarm(TIDY_UP_S);
    uv_async_send(&waker);
}

void calling_off_watch(uv_loop_t *loop, pid_t caller) {
    static const int signals[] = {SIGHUP, SIGINT, SIGTERM, SIGPIPE};
    uv_async_init(loop, &waker, NULL);
    uv_unref((uv_handle_t *)&waker);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != caller) raise(SIGTERM);
}

int carry_on(struct error *err) {
    return is_called_off ? error_set(err, ECANCELED, "the build was interrupted") : 0;
}

int await_flag(uv_loop_t *loop, const bool *is_done, struct error *err) {
    while (!*is_done && !is_called_off) uv_run(loop, UV_RUN_ONCE);
    return carry_on(err);
}
