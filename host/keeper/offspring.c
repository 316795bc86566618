#include "host/keeper/offspring.h"

#include "host/keeper/standstill.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/family.h"
#include <sys/resource.h>

int offspring_halt(struct machine *machine, struct error *err) {
    const struct driver *driver = machine->driver;
    if (machine->is_stopped) return 0;
    if (driver->stop) return driver->open(machine, err) < 0 ? -1 : driver->stop(machine, err);
    return standstill_begin(err);
}

int offspring_go_on(struct machine *machine, struct error *err) {
    standstill_end();
    return machine->driver->go_on ? machine->driver->go_on(machine, err) : 0;
}

static uint64_t ms_of(struct timeval time) {
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_usec / 1000;
}

/* When a PID namespace dies, the kernel reaps its processes without adding their times to anyone's. Only
 * gVisor has more than one there, so only it pays for a look at them first. */
uint64_t offspring_end(struct machine *machine) {
    AUTO(family_free) struct family family = {0};
    struct rusage reaped = {0};
    if (machine->driver == &gvisor_driver && family_read(&family) < 0) family_free(&family);
    machine_stop(machine);
    getrusage(RUSAGE_CHILDREN, &reaped);
    return MAX(family_cpu_below_ms(&family, getpid()), ms_of(reaped.ru_utime) + ms_of(reaped.ru_stime));
}
