#include "guest/workers/trace.h"

#include "guest/child.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#define MAX_BACKLOG_BYTES MIB
/* Changes are left to gather for this long, so that a job does not pay for a wake-up with each file. */
#define GATHER_MS 10

static bool queue(struct tracer *tracer, struct trace trace) {
    struct error ignored;
    return tracer->out->len < MAX_BACKLOG_BYTES &&
           frame_write(tracer->out, &record_vocabulary, &(struct record){RECORD_TRACE, .trace = trace},
                       &ignored) == 0;
}

static void admit_misses(struct tracer *tracer) {
    if (tracer->has_missed) tracer->has_missed = !queue(tracer, (struct trace){.deed = DEEDS_MISSED});
}

void tracer_report(struct tracer *tracer, struct trace trace) {
    admit_misses(tracer);
    tracer->has_missed |= !queue(tracer, trace);
}

static int send_backlog(struct tracer *tracer, struct error *err) {
    struct bytes backlog = buffer_bytes(tracer->out);
    ssize_t sent = backlog.len ? write(STDOUT_FILENO, backlog.data, backlog.len) : 0;
    if (sent < 0 && errno != EAGAIN) return error_errno(err, "send records");
    buffer_consume(tracer->out, (size_t)MAX(sent, 0));
    admit_misses(tracer);
    return 0;
}

/* Programs are looked at the moment they start, and changes when they have gathered. */
static int follow(struct tracer *tracer, struct programs *programs, struct changes *changes,
                  struct error *err) {
    enum { STARTS, HOST, WRITES, NAMES, COUNT };
    for (uint64_t gather_until_ms = 0; send_backlog(tracer, err) == 0;) {
        struct pollfd fds[COUNT] = {
            [STARTS] = {.fd = programs->starts_fd, .events = POLLIN},
            [HOST] = {.fd = STDOUT_FILENO, .events = tracer->out->len ? POLLOUT : 0},
            [WRITES] = {.fd = changes->writes_fd, .events = POLLIN},
            [NAMES] = {.fd = changes->names_fd, .events = POLLIN},
        };
        bool is_gathering = monotonic_ms() < gather_until_ms;
        if (poll(fds, is_gathering ? WRITES : COUNT, is_gathering ? GATHER_MS : -1) < 0 && errno != EINTR)
            return error_errno(err, "wait for events");
        if (fds[HOST].revents & POLLERR) return error_set(err, EPIPE, "nobody reads the trace");
        if (fds[STARTS].revents) programs_read(programs);
        if (!fds[WRITES].revents && !fds[NAMES].revents) continue;
        while (changes_read(changes) && send_backlog(tracer, err) == 0) programs_read(programs);
        gather_until_ms = monotonic_ms() + GATHER_MS;
    }
    return -1;
}

int work_trace(struct work *work, struct error *err) {
    static struct tracer tracer;
    static struct programs programs = {.tracer = &tracer};
    static struct changes changes = {.tracer = &tracer};
    tracer.out = &work->out;
    if (programs_open(&programs, err) < 0 || changes_open(&changes, err) < 0) return error_wrap(err, "trace");
    fcntl(STDOUT_FILENO, F_SETFL, O_NONBLOCK);
    /* To get at a program's arguments before it is over, this must run ahead of it. */
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
    child_report_ready();
    return follow(&tracer, &programs, &changes, err);
}
