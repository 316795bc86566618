#include "host/keeper/drivers/monitor.h"

#include "host/disk/members.h"
#include "host/keeper/bridge.h"
#include "host/keeper/devices.h"
#include "host/keeper/drivers/qmp.h"
#include "host/keeper/storage.h"
#include "host/keeper/vigil.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#define JSON(...) #__VA_ARGS__

static struct {
    struct qmp qmp;
    bool awaits_unplug, is_unplugged;
    enum { MIGRATION_UNDER_WAY, MIGRATION_COMPLETED, MIGRATION_FAILED } migration;
} monitor;

static void on_event(struct qmp *qmp, const char *name, const json_t *data) {
    (void)qmp;
    int major, minor, micro;
    if (strcmp(name, "QMP") == 0 && json_unpack((json_t *)data, "{s{s{sisisi}}}", "version", "qemu", "major",
                                                &major, "minor", &minor, "micro", &micro) == 0) {
        snprintf(vigil.machine->version, sizeof vigil.machine->version, "QEMU %d.%d.%d", major, minor, micro);
    } else if (strcmp(name, "DEVICE_DELETED") == 0 && says(data, "device", VMM_LINK_ID)) {
        monitor.is_unplugged = true;
    } else if (strcmp(name, "MIGRATION") == 0) {
        if (says(data, "status", "completed")) monitor.migration = MIGRATION_COMPLETED;
        if (says(data, "status", "failed")) monitor.migration = MIGRATION_FAILED;
    }
}

static uint64_t deadline_ms(const struct machine *machine) {
    return monotonic_ms() + machine->patience_ms;
}

int monitor_call(struct machine *machine, const char *command, const char *arguments, struct error *err) {
    return qmp_call(&monitor.qmp, command, arguments, -1, deadline_ms(machine), err);
}

int monitor_start_qemu(struct machine *machine, struct jail *jail, bool boots, struct error *err) {
    const struct plan *plan = machine->plan;
    AUTO_CLOSE int card = plan->bridge[0] ? bridge_open_tap(plan->bridge, err) : -1;
    if ((plan->bridge[0] && card < 0) || devices_take(plan, jail, err) < 0) return -1;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "connect to the VMM");
    AUTO_CLOSE int vmms_end = ends[1];
    monitor.qmp.fd = ends[0];
    jail->fds[VMM_MONITOR_FD] = vmms_end;
    jail->fds[VMM_CARD_FD] = card;
    return machine_start_vmm(machine, jail, boots, err);
}

int monitor_open(struct machine *machine, struct error *err) {
    static const char capabilities[] = JSON(
        "capabilities"
        : [ {"capability" : "x-ignore-shared", "state" : true}, {"capability" : "events", "state" : true} ]);
    if (machine->news_fd >= 0) return 0;
    monitor.qmp.on_event = on_event;
    machine->news_fd = monitor.qmp.fd;
    if (qmp_receive(&monitor.qmp, deadline_ms(machine), err) < 0 ||
        monitor_call(machine, "qmp_capabilities", "", err) < 0)
        return -1;
    return monitor_call(machine, "migrate-set-capabilities", capabilities, err);
}

int monitor_unplug(struct machine *machine, struct error *err) {
    /* QEMU refuses to ask again while the guest has yet to answer. */
    if (!monitor.is_unplugged &&
        monitor_call(machine, "device_del", "\"id\": \"" VMM_LINK_ID "\"", err) < 0 &&
        !(monitor.awaits_unplug && err->code == ENOTSUP))
        return -1;
    monitor.awaits_unplug = true;
    for (uint64_t until_ms = deadline_ms(machine); !monitor.is_unplugged;) {
        if (qmp_receive(&monitor.qmp, until_ms, err) == 0) continue;
        if (err->code != ETIMEDOUT) return -1;
        error_format(err, ETIMEDOUT, "the guest did not let go of its vsock device within %g s",
                     (double)machine->patience_ms / 1000);
        return error_remedy(
            err, "its kernel needs ACPI hot-plug of PCI devices; a pause keeps the disk all the same");
    }
    return 0;
}

int monitor_stop(struct machine *machine, struct error *err) {
    machine->is_stopped = true;
    return monitor_call(machine, "stop", "", err);
}

/* Returns our end of the socket that the state goes through. */
static int begin_migration(struct machine *machine, const char *command, struct error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "make a socket");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    fcntl(ours, F_SETFL, O_NONBLOCK);
    monitor.migration = MIGRATION_UNDER_WAY;
    if (qmp_call(&monitor.qmp, "getfd",
                 JSON("fdname"
                      : "state"),
                 theirs, deadline_ms(machine), err) < 0 ||
        monitor_call(machine, command,
                     JSON("uri"
                          : "fd:state"),
                     err) < 0)
        return -1;
    return take_fd(&ours);
}

static int finish_migration(struct machine *machine, struct error *err) {
    for (uint64_t until_ms = deadline_ms(machine); monitor.migration == MIGRATION_UNDER_WAY;)
        if (qmp_receive(&monitor.qmp, until_ms, err) < 0) return -1;
    return monitor.migration == MIGRATION_COMPLETED
               ? 0
               : error_set(err, ENOTSUP, "the VMM refused the devices' state");
}

int monitor_save(struct machine *machine, int to, struct error *err) {
    AUTO_CLOSE int from = begin_migration(machine, "migrate", err);
    AUTO(buffer_free) struct buffer state = {0};
    if (from < 0) return -1;
    uint64_t until_ms = deadline_ms(machine);
    for (ssize_t got; (got = buffer_read(&state, from, 256 * KIB)) != 0;) {
        if (got < 0 && errno != EAGAIN) return error_errno(err, "read the devices' state");
        if (state.len > MAX_STATE_BYTES)
            return error_set(err, EPROTO, "the devices' state is over its limit");
        if (vigil_await(from, POLLIN, until_ms, err) < 0) return -1;
    }
    if (write_all(to, buffer_bytes(&state).data, state.len) < 0)
        return error_errno(err, "keep the devices' state");
    return finish_migration(machine, err);
}

int monitor_load(struct machine *machine, int from, struct error *err) {
    machine->is_stopped = true;
    monitor.is_unplugged = machine->driver->let_go;
    AUTO_CLOSE int to = begin_migration(machine, "migrate-incoming", err);
    if (to < 0) return -1;
    uint64_t until_ms = deadline_ms(machine);
    /* A VMM that refuses the state stops reading it, and says so as an event. */
    for (off_t at = 0, sent; (sent = sendfile(to, from, &at, MIB)) > 0 || (sent < 0 && errno == EAGAIN);)
        if (vigil_await(to, POLLOUT, until_ms, err) < 0) return -1;
    shutdown(to, SHUT_WR);
    return finish_migration(machine, err);
}

int monitor_go_on(struct machine *machine, struct error *err) {
    static const char link[] = "\"driver\": \"" VMM_LINK_DRIVER "\", \"id\": \"" VMM_LINK_ID
                               "\", \"chardev\": \"" VMM_LINK_SOCKET "\"";
    if (machine->is_stopped && monitor_call(machine, "cont", "", err) < 0) return -1;
    machine->is_stopped = false;
    if (!monitor.is_unplugged) return 0;
    monitor.is_unplugged = monitor.awaits_unplug = false;
    return monitor_call(machine, "device_add", link, err);
}

int monitor_plug_volume(struct machine *machine, size_t index, struct error *err) {
    char device[192];
    snprintf(device, sizeof device,
             "\"driver\": \"" VMM_VOLUME_DRIVER "\", \"drive\": \"" VMM_VOLUME_DRIVE
             "\", \"serial\": \"" VOLUME_SERIAL "\", \"addr\": \"%zx\"",
             index, index, VMM_FIRST_VOLUME_SLOT + index);
    return monitor_call(machine, "device_add", device, err);
}

int monitor_tend(struct machine *machine, struct error *err) {
    if (qmp_catch_up(&monitor.qmp, err) < 0) return -1;
    return monitor.awaits_unplug ? monitor_go_on(machine, err) : 0;
}
