/* Starts the threads that do blocking I/O for the loop. */
#include "host/cli/worker.h"

#include <pthread.h>
#include <signal.h>

int worker_start(void *(*work)(void *), void *data, uv_async_t *wake, uv_async_cb on_wake,
                 struct error *err) {
    uv_loop_t *loop = uv_default_loop();
    if (!loop) return error_errno(err, "make an event loop");
    int failure = uv_async_init(loop, wake, on_wake);
    if (failure) return error_set(err, -failure, "start a thread: %s", uv_strerror(failure));
    uv_unref((uv_handle_t *)wake);

    /* With SIGPIPE, SIGXFSZ and SIGTTIN blocked, the calls that would raise them fail instead. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    errno = pthread_create(&thread, NULL, work, data);
    int result = errno ? error_errno(err, "start a thread") : pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}
