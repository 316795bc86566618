/* Starts the threads that do blocking I/O for the loop. */
#include "host/cli/worker.h"

#include "host/loop/thread.h"

int worker_start(void *(*work)(void *), void *data, uv_async_t *wake, uv_async_cb on_wake,
                 struct error *err) {
    uv_loop_t *loop = uv_default_loop();
    if (!loop) return error_errno(err, "make an event loop");
    int failure = uv_async_init(loop, wake, on_wake);
    if (failure) return error_set(err, -failure, "start a thread: %s", uv_strerror(failure));
    uv_unref((uv_handle_t *)wake);

    pthread_t thread;
    return thread_start(&thread, work, data, err) < 0 ? -1 : pthread_detach(thread);
}
