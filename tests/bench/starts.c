/* From kiln_sandbox_create to the exit of `true`. */
#include "protocol/base/cleanup.h"
#include "tests/bench/bare_vm.h"
#include "tests/bench/bench.h"
#include "tests/bench/floor.h"
#include "tests/bench/port.h"

enum { POOL_ROUNDS = 20, POOL_SIZE = 2, SPAWNS_IN_A_TURN = 10, RESTORE_ROUNDS = 20, ROUNDS_PER_BOOT = 5 };
enum { REST_MS = 100 };

static void time_start(const char *series, uint64_t flags, const char *origin) {
    struct box box;
    idle_for(REST_MS);
    double start_ms = now_ms();
    box_create(&box, flags);
    box_run(&box, ARGV(TRUE_PATH));
    sample(series, now_ms() - start_ms);
    box_await(&box, origin);
    box_close(&box);
}

static void on_pool_change(kiln_pool *pool, const struct kiln_pool_status *status, void *data) {
    (void)pool;
    if (status->error) die("the pool cannot refill: %s", status->error->message);
    *(bool *)data = status->ready == POOL_SIZE;
}

void measure_pool(void) {
    static bool is_full;
    struct box live;
    make_template();
    box_create(&live, 0);
    floor_install(&live);
    AUTO_CLOSE int floor = port_open(box_socket(&live), FLOOR_PORT);
    for (int i = 0; i < SPAWNS_IN_A_TURN; i++) floor_spawn(floor);

    kiln_pool *pool;
    struct kiln_pool_options options = {.size = sizeof options,
                                        .sandbox =
                                            &(struct kiln_sandbox_options){.size = sizeof *options.sandbox},
                                        .minimum = POOL_SIZE,
                                        .maximum = POOL_SIZE,
                                        .on_change = on_pool_change,
                                        .data = &is_full};
    MUST(kiln_pool_open, broker, &options, &pool);
    for (int round = 0; round < POOL_ROUNDS; round++) {
        await(&is_full);
        for (int i = 0; i < SPAWNS_IN_A_TURN; i++) {
            double start_ms = now_ms();
            floor_spawn(floor);
            sample("pool.floor", now_ms() - start_ms);
        }
        is_full = false;
        time_start("pool.kiln", 0, "pool");
    }
    kiln_pool_close(pool);
    box_close(&live);
}

void measure_restore(void) {
    make_template();
    bare_vm_save();
    for (int round = 0; round < RESTORE_ROUNDS; round++) {
        time_start("restore.kiln", 0, "template");
        idle_for(REST_MS);
        sample("restore.floor", bare_vm_time_restore());
        if (round % ROUNDS_PER_BOOT == 0) time_start("boot.kiln", KILN_SANDBOX_COLD, "boot");
    }
}
