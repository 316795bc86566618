#include "host/cli/mcp/preparer.h"

#include "host/cli/library.h"
#include "host/cli/worker.h"
#include <semaphore.h>
#include <stdatomic.h>

/* All else is the thread's while `is_busy` is set. */
static struct {
    struct kiln_sandbox_options options;
    int progress_fd, status;
    kiln_error cause;
    atomic_bool is_busy;
    bool has_thread;
    sem_t ordered;
    uv_async_t finished;
} builder;

/* A broker belongs to one thread, so this one has its own. */
static int build(void) {
    uv_loop_t loop;
    kiln_broker *broker;
    builder.cause = (kiln_error){.code = -uv_loop_init(&loop), "make an event loop"};
    if (builder.cause.code) return -1;
    int status = kiln_broker_open(&loop, NULL, &broker, &builder.cause);
    if (status == 0) {
        status = kiln_sandbox_prepare(broker, &builder.options, builder.progress_fd, &builder.cause);
        kiln_broker_close(broker);
    }
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return status;
}

static void *keep_building(void *data) {
    while (TEMP_FAILURE_RETRY(sem_wait(&builder.ordered)) == 0) {
        builder.status = build();
        builder.is_busy = false;
        uv_async_send(&builder.finished);
    }
    return data;
}

int preparer_start(const struct kiln_sandbox_options *options, int progress_fd, struct error *err) {
    if (!builder.has_thread) {
        sem_init(&builder.ordered, 0, 0);
        if (worker_start(keep_building, NULL, &builder.finished, NULL, err) < 0) return -1;
        builder.has_thread = true;
    }
    builder.options = *options;
    builder.progress_fd = progress_fd;
    builder.is_busy = true;
    sem_post(&builder.ordered);
    return 0;
}

bool preparer_is_busy(void) {
    return builder.is_busy;
}

int preparer_conclude(struct error *err) {
    return builder.status < 0 ? library_error(err, &builder.cause) : 0;
}
