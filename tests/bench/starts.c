/* From kiln_sandbox_create to a command's exit or output. */
#include "protocol/base/cleanup.h"
#include "tests/bench/bare_vm.h"
#include "tests/bench/bench.h"
#include "tests/bench/floor.h"
#include "tests/bench/port.h"

enum { POOL_ROUNDS = 20, SPAWNS_IN_A_TURN = 10, RESTORE_ROUNDS = 20, ROUNDS_PER_BOOT = 5 };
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

void measure_pool(void) {
    struct box live;
    make_template();
    box_create(&live, 0);
    floor_install(&live);
    AUTO_CLOSE int floor = port_open(box_socket(&live), FLOOR_PORT);
    for (int i = 0; i < SPAWNS_IN_A_TURN; i++) floor_spawn(floor);

    kiln_pool *pool = pool_open();
    for (int round = 0; round < POOL_ROUNDS; round++) {
        await(&pool_is_full);
        for (int i = 0; i < SPAWNS_IN_A_TURN; i++) {
            double start_ms = now_ms();
            floor_spawn(floor);
            sample("pool.floor", now_ms() - start_ms);
        }
        pool_is_full = false;
        time_start("pool.kiln", 0, "pool");
    }
    kiln_pool_close(pool);
    box_close(&live);
}

static double first_output_ms;

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job, (void)bytes, (void)len, (void)data;
    if (from == KILN_STDOUT && !first_output_ms) first_output_ms = now_ms();
}

/* Does what the SDK does, once for each line of input, so that the two can take turns. */
void measure_first_output(void) {
    make_template();
    kiln_pool *pool = pool_open();
    for (await(&pool_is_full); getchar() != EOF; fflush(stdout)) {
        struct box box;
        bool is_done = false;
        struct kiln_job_options options = {.size = sizeof options,
                                           .argv = ARGV("/bin/bash", "-l", "-c", "echo hi"),
                                           .on_output = on_output,
                                           .on_done = on_success,
                                           .data = &is_done};
        idle_for(REST_MS);
        pool_is_full = false;
        first_output_ms = 0;
        double start_ms = now_ms();
        box_create(&box, 0);
        MUST(kiln_job_start, box.sandbox, &options, NULL);
        await(&is_done);
        if (!first_output_ms) die("the command printed nothing");
        box_await(&box, "pool");
        box_close(&box);
        await(&pool_is_full);
        sample("first.library", first_output_ms - start_ms);
    }
    kiln_pool_close(pool);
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
