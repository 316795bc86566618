#include "host/loop/handles.h"

#include "protocol/base/cleanup.h"

struct alarm {
    uv_timer_t timer;
    void (*ring)(void *data);
    void *data;
};

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

uint64_t fresh_now_ms(uv_loop_t *loop) {
    uv_update_time(loop);
    return uv_now(loop);
}

struct alarm *alarm_open(uv_loop_t *loop, void (*ring)(void *data), void *data) {
    struct alarm *alarm = malloc(sizeof *alarm);
    if (!alarm) return NULL;
    *alarm = (struct alarm){.timer.data = alarm, .ring = ring, .data = data};
    uv_timer_init(loop, &alarm->timer);
    return alarm;
}

static void on_timer(uv_timer_t *timer) {
    struct alarm *alarm = timer->data;
    alarm->ring(alarm->data);
}

void alarm_set(struct alarm *alarm, uint64_t after_ms) {
    uv_update_time(alarm->timer.loop);
    uv_timer_start(&alarm->timer, on_timer, after_ms, 0);
}

void alarm_stop(struct alarm *alarm) {
    uv_timer_stop(&alarm->timer);
}

void alarm_close(struct alarm **alarm) {
    if (*alarm) uv_close((uv_handle_t *)&TAKE(*alarm)->timer, on_closed);
}

/* On an error libuv stops the watch. The owner's next read or write meets the same error. */
static void on_poll(uv_poll_t *poll, int status, int events) {
    (void)events;
    struct watch *watch = poll->data;
    if (status < 0) uv_poll_start(poll, watch->events, on_poll);
    watch->ready(watch->data);
}

struct watch *watch_open(uv_loop_t *loop, int fd, void (*ready)(void *data), void *data) {
    AUTO_CLOSE int owned = fd;
    AUTO_FREE struct watch *watch = malloc(sizeof *watch);
    if (!watch) return NULL;
    *watch = (struct watch){.poll.data = watch, .ready = ready, .data = data};
    errno = -uv_poll_init(loop, &watch->poll, fd);
    if (errno) return NULL;
    watch->fd = take_fd(&owned);
    watch_for_writing(watch, false);
    return TAKE(watch);
}

void watch_for_writing(struct watch *watch, bool wanted) {
    watch_for(watch, UV_READABLE | (wanted ? UV_WRITABLE : 0));
}

void watch_for(struct watch *watch, int events) {
    if (events != watch->events) uv_poll_start(&watch->poll, events, on_poll);
    watch->events = events;
}

int watch_take(struct watch **watch) {
    struct watch *closing = TAKE(*watch);
    uv_close((uv_handle_t *)&closing->poll, on_closed);
    return closing->fd;
}

void watch_close(struct watch **watch) {
    if (*watch) close(watch_take(watch));
}
