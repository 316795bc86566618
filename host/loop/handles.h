/* Timers and descriptor watches that free themselves, so that their owners can be freed at once. Closing
 * takes the owner's pointer, does nothing if that is NULL, and stops all callbacks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

struct alarm;

struct alarm *alarm_open(uv_loop_t *loop, void (*ring)(void *data), void *data);
void alarm_set(struct alarm *alarm, uint64_t after_ms);
void alarm_stop(struct alarm *alarm);
void alarm_close(struct alarm **alarm);

struct watch {
    int fd;
    /* The rest is private. */
    uv_poll_t poll;
    int events;
    void (*ready)(void *data);
    void *data;
};

/* Takes the descriptor, even on failure, and watches it for reading. */
struct watch *watch_open(uv_loop_t *loop, int fd, void (*ready)(void *data), void *data);
void watch_for_writing(struct watch *watch, bool wanted);
/* Watches for these of libuv's poll events alone, which may be none. */
void watch_for(struct watch *watch, int events);
/* Closes the watch, and hands its descriptor over. */
int watch_take(struct watch **watch);
void watch_close(struct watch **watch);

/* The loop's own clock can be stale by as long as its owner was busy. */
uint64_t fresh_now_ms(uv_loop_t *loop);
