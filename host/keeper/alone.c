#include "host/keeper/alone.h"

#include "host/keeper/door.h"
#include "host/keeper/held.h"
#include "host/keeper/offspring.h"
#include "host/keeper/vigil.h"
#include "protocol/base/io.h"
#include <poll.h>

#define LEAST_LIFE_AFTER_HALT_MS 10000ULL /* for its adopter to give it another */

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

    struct lifetime life = {vigil_life_left_ms(), .stands_still = true, .halts = vigil.lifetime.halts};
    if (life.left_ms) life.left_ms = MAX(life.left_ms, LEAST_LIFE_AFTER_HALT_MS);
    if (vigil.owes_halt) vigil_set_lifetime(life);
    if (vigil.owes_halt && offspring_halt(machine, err) < 0) return -1;

    for (bool is_adopted = false; !is_adopted;) {
        uint64_t until_ms;
        if (halt_when_due(machine, &until_ms, err) < 0) return -1;
        int has_visitor = vigil_poll(machine->door_fd, POLLIN, until_ms, err);
        if (has_visitor < 0) return -1;
        is_adopted = has_visitor && door_answer();
    }
    life.stands_still = false;
    if (vigil.owes_halt) vigil_set_lifetime(life);
    held_hand_over();
    if (offspring_go_on(machine, err) < 0) return -1;
    tell_broker(
        &(struct control){CONTROL_RUNNING, .running = {.was_halted = vigil.owes_halt, .cid = machine->cid}});
    return 0;
}
