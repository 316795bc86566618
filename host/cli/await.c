/* Runs the loop until a condition holds or a deadline passes. */
#include "host/cli/await.h"

#include "protocol/base/io.h"
#include <uv.h>

static struct {
    bool (*condition)(const void *data);
    const void *data;
    uv_prepare_t before_sleep;
    uv_timer_t deadline;
} waiting;

/* Looking just before the loop sleeps sees the work of every callback, so none has to announce it. */
static void on_before_sleep(uv_prepare_t *handle) {
    if (waiting.condition(waiting.data)) uv_stop(handle->loop);
}

static void on_deadline(uv_timer_t *timer) {
    uv_stop(timer->loop);
}

bool await(bool (*condition)(const void *data), const void *data, uint64_t deadline_ms) {
    uv_loop_t *loop = uv_default_loop();
    if (!waiting.condition) {
        uv_prepare_init(loop, &waiting.before_sleep);
        uv_timer_init(loop, &waiting.deadline);
    }
    waiting.condition = condition;
    waiting.data = data;

    uint64_t now_ms = monotonic_ms();
    uv_update_time(loop);
    uv_timer_start(&waiting.deadline, on_deadline, deadline_ms > now_ms ? deadline_ms - now_ms : 0, 0);
    uv_prepare_start(&waiting.before_sleep, on_before_sleep);
    uv_run(loop, UV_RUN_DEFAULT);
    uv_prepare_stop(&waiting.before_sleep);
    uv_timer_stop(&waiting.deadline);
    return condition(data);
}
