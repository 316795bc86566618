#include "guest/loop.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <limits.h>

static int epoll_fd;
static struct list due_tasks, timed_tasks;
static bool stopped;

int loop_open(struct error *err) {
    list_init(&due_tasks);
    list_init(&timed_tasks);
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return epoll_fd < 0 ? error_errno(err, "create an epoll set") : 0;
}

void loop_stop(void) {
    stopped = true;
}

void task_schedule(struct task *task) {
    list_append(&due_tasks, &task->due);
}

void task_schedule_at(struct task *task, uint64_t wake_ms) {
    task->wake_ms = task->timed.next ? MIN(task->wake_ms, wake_ms) : wake_ms;
    list_append(&timed_tasks, &task->timed);
}

void task_cancel(struct task *task) {
    list_remove(&task->due);
    list_remove(&task->timed);
}

int watch_add(struct watch *watch, uint32_t events, struct task *task) {
    struct epoll_event event = {.events = events | EPOLLET, .data.ptr = watch};
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) < 0) return -1;
    watch->task = task;
    return 0;
}

int watch_open(struct watch *watch, int fd, uint32_t events, struct task *task) {
    *watch = (struct watch){.fd = fd};
    if (fd >= 0 && watch_add(watch, events, task) == 0) return 0;
    close_fd(&watch->fd);
    return -1;
}

int watch_take(struct watch *watch) {
    if (watch->fd >= 0 && watch->task) epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    watch->ready = false;
    return take_fd(&watch->fd);
}

/* Closing is not enough: a child that has not reached exec yet would keep the registration alive. */
void watch_close(struct watch *watch) {
    close_fd(&(int){watch_take(watch)});
}

/* Schedules the timers that have come, and returns how long the loop may sleep. */
static int check_timers(void) {
    uint64_t now_ms = list_is_empty(&timed_tasks) ? 0 : monotonic_ms();
    uint64_t sleep_ms = INT_MAX;
    LIST_EACH (struct task, task, &timed_tasks, timed) {
        if (task->wake_ms > now_ms) {
            sleep_ms = MIN(sleep_ms, task->wake_ms - now_ms);
            continue;
        }
        list_remove(&task->timed);
        task_schedule(task);
    }
    return list_is_empty(&due_tasks) ? (int)sleep_ms : 0;
}

/* A task that schedules itself again waits for the next pass, so none can keep the others out. */
static void run_due_tasks(void) {
    struct list batch;
    list_move(&due_tasks, &batch);
    for (struct list *node; (node = list_pop(&batch));) {
        struct task *task = CONTAINER_OF(node, struct task, due);
        task->run(task);
    }
}

int loop_run(struct error *err) {
    while (!stopped) {
        struct epoll_event events[64];
        int count = epoll_wait(epoll_fd, events, COUNT_OF(events), check_timers());
        if (count < 0 && errno != EINTR) return error_errno(err, "wait for events");
        for (int i = 0; i < count; i++) {
            struct watch *watch = events[i].data.ptr;
            watch->ready = true;
            watch->is_hung_up |= events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR);
            task_schedule(watch->task);
        }
        run_due_tasks();
    }
    return 0;
}
