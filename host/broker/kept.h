/* The VM of a sandbox that kiln started. A sandbox may have several in turn: one more after each pause, and
 * after a template that did not work. */
#pragma once

#include "host/broker/blueprint.h"
#include "host/broker/vm.h"
#include "protocol/base/list.h"

struct kept {
    struct vm vm;
    struct make make;
    struct running how;    /* the present VM started */
    struct buffer session; /* what it was saved with, until it runs */
    bool is_forked, was_adopted, is_background, distrusts_template, is_warming, told_keeper, is_settled;
    enum { IS_UP, OWES_BRINGING_UP, IS_BEING_BROUGHT_UP } services; /* those of its image */
    struct error failure; /* for which the VM is being stopped, though the sandbox goes on */

    uint64_t life_left_ms;  /* 0 for no limit */
    uint64_t life_since_ms; /* since when that has been running down; 0 while it stands still */

    struct alarm *knock_alarm; /* until an adopted VM has been handed over */
    struct alarm *life_alarm;  /* for on_lifetime */
    bool owes_on_lifetime;
    /* To the keeper a lifetime that has run out stays so, in case this process dies before it has acted. */
    bool is_overdue;
    bool takes_keepers_lifetime; /* of an adoption that has not been given one */

    pid_t last_keeper; /* these two are of its latest VM; see kiln_usage */
    uint64_t cpu_ms;

    struct seed *seed;   /* of a copy that has yet to start */
    struct list waiting; /* in the seed's list, or a pool's */
};

/* For a sandbox's `start`, after sandbox_configure. */
int kept_init(kiln_sandbox *sandbox, struct error *err);
void kept_set_make(kiln_sandbox *sandbox, const struct make *make);
/* Takes over the VM whose keeper `fd` is connected to, and the descriptor. */
int kept_adopt(kiln_sandbox *sandbox, int fd, struct error *err);
/* Starts a VM, and takes the blueprint's image. */
int kept_launch(kiln_sandbox *sandbox, struct blueprint *blueprint, struct error *err);
/* The same from a snapshot, with the options that the sandbox was made with. */
int kept_launch_from(kiln_sandbox *sandbox, const char *shelf, const char *name, uint64_t flags,
                     struct error *err);

void kept_stop_lifetime(kiln_sandbox *sandbox);
void kept_start_lifetime(kiln_sandbox *sandbox);
/* Has the keeper told how it stands, with the next order. */
void kept_queue_lifetime(kiln_sandbox *sandbox);
