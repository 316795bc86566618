/* Reads fanotify's queues. */
#include "guest/workers/trace.h"

#include "guest/kernel.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>

#define REMOVED " (deleted)"

int events_open(unsigned flags, uint64_t events, int at_fd, const char *folder, struct error *err) {
    AUTO_CLOSE int fd =
        fanotify_init(flags | FAN_CLASS_NOTIF | FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOSYS) return kernel_lacks("CONFIG_FANOTIFY", err);
    if (fd < 0 || fanotify_mark(fd, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, events, at_fd, folder) < 0)
        return error_errno(err, "watch the root file system");
    return take_fd(&fd);
}

bool events_read(struct tracer *tracer, int fd, void (*on_event)(const file_event *event, void *data),
                 void *data) {
    _Alignas(file_event) char batch[2 * KIB];
    ssize_t len = fd < 0 ? 0 : read(fd, batch, sizeof batch);
    /* An event whose file cannot be opened is gone with the error. */
    if (len < 0 && errno != EAGAIN) tracer->has_missed = true;
    bool had_any = len > 0;
    for (const file_event *event = (void *)batch; FAN_EVENT_OK(event, len);
         event = FAN_EVENT_NEXT(event, len)) {
        if (event->mask & FAN_Q_OVERFLOW)
            tracer->has_missed = true;
        else
            on_event(event, data);
        if (event->fd >= 0) close(event->fd);
    }
    return had_any;
}

void path_of_link(const char *link, char path[static PATH_MAX]) {
    ssize_t len = readlink(link, path, PATH_MAX - 1);
    path[MAX(len, 0)] = '\0';
    char *suffix = path + MAX(len - (ssize_t)strlen(REMOVED), 0);
    if (strcmp(suffix, REMOVED) == 0 && access(path, F_OK) < 0) *suffix = '\0';
}

void path_of_fd(int fd, char path[static PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    path_of_link(link, path);
}
