/* The rows that `make bench BACKEND=NAME` takes. They need nothing of the guest but its supervisor. */
#include "protocol/base/cleanup.h"
#include "tests/bench/bench.h"
#include "tests/bench/floor.h"
#include "tests/bench/footprint.h"
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

enum { ROUNDS = 5, RUNS_IN_A_ROUND = 20, CLONES = 10, SETTLE_MS = 2000 };

static void time_start(const char *series, uint64_t flags) {
    struct box box;
    double start_ms = now_ms();
    box_create(&box, flags);
    box_run(&box, ARGV(TRUE_PATH));
    sample(series, now_ms() - start_ms);
    box_close(&box);
}

void measure_lives(void) {
    struct box live;
    make_template();
    for (int round = 0; round < ROUNDS; round++) {
        time_start("lives.boot", KILN_SANDBOX_COLD);
        time_start("lives.start", 0);
    }
    box_create(&live, 0);
    for (int run = -RUNS_IN_A_ROUND; run < ROUNDS * RUNS_IN_A_ROUND; run++) { /* the first warm up */
        double start_ms = now_ms();
        box_run(&live, ARGV(TRUE_PATH));
        if (run >= 0) sample("lives.true", now_ms() - start_ms);
    }
    box_close(&live);

    kiln_pool *pool = pool_open();
    for (int round = 0; round < ROUNDS; round++) {
        await(&pool_is_full);
        pool_is_full = false;
        time_start("lives.pool", 0);
    }
    kiln_pool_close(pool);
}

static double all_sandboxes_mib(void) {
    pid_t keepers[2 * CLONES];
    double total_mib = 0;
    idle_for(SETTLE_MS);
    for (size_t i = children_of(getpid(), keepers, COUNT_OF(keepers)); i > 0; i--)
        total_mib += footprint_mib(keepers[i - 1]);
    return total_mib;
}

/* A template's memory is stored as it is, but for its pages of zeros. */
static double template_mib(void) {
    char pattern[PATH_MAX];
    struct stat memory;
    AUTO(globfree) glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%s/templates/%s-*/memory", kiln_broker_home(broker), box_image);
    if (glob(pattern, 0, NULL, &found) != 0 || found.gl_pathc != 1 || stat(found.gl_pathv[0], &memory) < 0)
        die("there is not just one %s", pattern);
    return (double)memory.st_size / MIB;
}

void measure_clones(void) {
    struct box clones[1 + CLONES];
    double first_mib = 0;
    box_image = "code-interpreter";
    make_template();
    for (size_t i = 0; i < COUNT_OF(clones); i++) {
        box_create(&clones[i], 0);
        box_await(&clones[i], "template");
        box_run_cell(&clones[i], "sum(range(1000))", "499500");
        if (i == 0) first_mib = all_sandboxes_mib();
    }
    sample("clones.added", (all_sandboxes_mib() - first_mib) / CLONES);
    sample("clones.template", template_mib());
    for (size_t i = 0; i < COUNT_OF(clones); i++) box_close(&clones[i]);
}
