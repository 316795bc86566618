#include "host/keeper/alone.h"

#include "host/keeper/door.h"
#include "host/keeper/held.h"
#include "host/keeper/vigil.h"
#include "protocol/base/io.h"
#include <poll.h>

/* Also says when to look again. What could never be paused is ended. */
static int halt_when_due(struct machine *machine, uint64_t *until_ms, struct error *err) {
    const struct driver *driver = machine->driver;
    *until_ms = vigil.lifetime.halts && !machine->is_stopped ? vigil.end_of_life_ms : FOR_EVER;
    if (monotonic_ms() < *until_ms) return 0;
    if (!driver->stop) return vigil_end(ENDING_LIFETIME, NULL);
    return driver->open(machine, err) < 0 ? -1 : driver->stop(machine, err);
}

int await_adoption(struct machine *machine, struct error *err) {
    /* It stood still for a pause that has come to nothing. */
    if (vigil.lifetime.stands_still)
        vigil_set_lifetime((struct lifetime){vigil.lifetime.left_ms, .halts = vigil.lifetime.halts});

    for (bool is_adopted = false; !is_adopted;) {
        uint64_t until_ms;
        if (halt_when_due(machine, &until_ms, err) < 0) return -1;
        int has_visitor = vigil_poll(machine->door_fd, POLLIN, until_ms, err);
        if (has_visitor < 0) return -1;
        is_adopted = has_visitor && door_answer();
    }
    held_hand_over();
    if (machine->driver->go_on && machine->driver->go_on(machine, err) < 0) return -1;
    tell_broker(&(struct control){CONTROL_RUNNING, .running.cid = machine->cid});
    return 0;
}
