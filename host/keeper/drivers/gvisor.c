/* gVisor, by way of kiln-gvisor, which makes its own jail. */
#include "host/keeper/programs.h"
#include "host/keeper/vigil.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <poll.h>
#include <sys/socket.h>

/* Returns 0 when it has said that the sandbox runs. */
static int take_report(struct machine *machine, struct error *err) {
    AUTO(buffer_free) struct buffer in = {0};
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct control report;
    if (control_await(machine->news_fd, 1, &in, &reader, &report) < 0) {
        close_fd(&machine->news_fd); /* it is on its way out, and its status will say why */
        return vigil_await(-1, 0, monotonic_ms() + machine->patience_ms, err);
    }
    if (report.type == CONTROL_RUNNING) return 0;
    error_format(err, (int)report.ended.error, "%s", report.ended.message);
    return error_remedy(err, "%s", report.ended.remedy);
}

/* It first unpacks the image if nobody has, which takes as long as the image is large. */
static int start(struct machine *machine, bool boots, struct error *err) {
    (void)boots;
    int ends[2];
    AUTO_CLOSE int listener = machine_listen(machine, LINK_SOCKET, err);
    if (listener < 0) return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "connect to kiln-gvisor");
    machine->news_fd = ends[0];
    const int fds[] = {-1,
                       machine->log_fd,
                       machine->log_fd,
                       [CONTROL_FD] = ends[1],
                       [GVISOR_LISTENER_FD] = listener,
                       [GVISOR_CGROUP_FD] = machine->cgroup_fd};
    machine->vmm = program_spawn(&(struct spawn){(const char *const[]){machine->plan->device, NULL}, fds,
                                                 COUNT_OF(fds), .own_session = true},
                                 err);
    close(ends[1]);
    if (machine->vmm < 0) return -1;
    control_send(machine->news_fd, &(struct control){CONTROL_PLAN, .plan = *machine->plan});
    return vigil_await(machine->news_fd, POLLIN, FOR_EVER, err) < 0 ? -1 : take_report(machine, err);
}

const struct driver gvisor_driver = {.name = "gvisor", .start = start, .tend = take_report};
