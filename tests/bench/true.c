/* `true` in a live sandbox. The contenders take turns of many runs with no pause, so that work which one run
 * leaves behind is counted in the next. */
#include "protocol/base/cleanup.h"
#include "tests/bench/floor.h"
#include "tests/bench/peer.h"
#include "tests/bench/port.h"

enum { ROUNDS = 16, RUNS_IN_A_TURN = 25, REST_MS = 30 };

#define TAKE_TURN(series, run)                                  \
    do {                                                        \
        for (int i = 0; i < RUNS_IN_A_TURN; i++) {              \
            double start_ms = now_ms();                         \
            run;                                                \
            if (round > 0) sample(series, now_ms() - start_ms); \
        }                                                       \
        idle_for(REST_MS);                                      \
    } while (0)

void measure_true(void) {
    struct box box;
    box_create(&box, 0);
    floor_install(&box);
    AUTO_CLOSE int peer = peer_open(&box), floor = port_open(box_socket(&box), FLOOR_PORT);
    for (int round = 0; round <= ROUNDS; round++) { /* the first warms up */
        TAKE_TURN("true.kiln", box_run(&box, ARGV(TRUE_PATH)));
        TAKE_TURN("true.peer", peer_spawn(peer));
        TAKE_TURN("true.floor", floor_spawn(floor));
    }
    box_close(&box);
}
