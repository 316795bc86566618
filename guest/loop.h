/* The supervisor's event loop. Events and timers only mark a task as due; tasks run afterwards, one at a
 * time, so a task may free itself or another without leaving a stale event behind. */
#pragma once

#include "protocol/base/error.h"
#include "protocol/base/list.h"
#include <stdint.h>
#include <sys/epoll.h>

struct task {
    void (*run)(struct task *task);
    struct list due, timed;
    uint64_t wake_ms;
};

/* An owned descriptor, watched by edge: its user clears `ready` on meeting EAGAIN. */
struct watch {
    int fd;
    bool ready, is_hung_up;
    struct task *task;
};

#define NO_WATCH ((struct watch){.fd = -1})

int loop_open(struct error *err);
/* Returns once loop_stop has been called. */
int loop_run(struct error *err);
void loop_stop(void);

void task_schedule(struct task *task);
/* Runs the task no later than a time of monotonic_ms. */
void task_schedule_at(struct task *task, uint64_t wake_ms);
void task_cancel(struct task *task);

/* Takes the descriptor, even if this fails. A descriptor of -1 fails, with errno as it stands. */
int watch_open(struct watch *watch, int fd, uint32_t events, struct task *task);
/* Begins to watch the descriptor that it holds. */
int watch_add(struct watch *watch, uint32_t events, struct task *task);
/* Stops watching, and hands the descriptor over. */
int watch_take(struct watch *watch);
void watch_close(struct watch *watch);
