/* Cells beside ipykernel, which drive_kernel.py runs in a sandbox of the same image. */
#include "tests/bench/bench.h"

#include <string.h>

#define IMAGE "code-interpreter"
#define FIRST_CELL "import pandas as pd\nfloat(pd.DataFrame({'n': [1, 2, 6]})['n'].mean())"
#define FIRST_VALUE "3.0"

enum { ROUNDS = 5, STARTS_IN_A_TURN = 4, CELLS_IN_A_TURN = 40, REST_MS = 100 };

struct trial {
    const char *value; /* that the cell must have */
    bool is_right, is_done;
};

static void on_display(kiln_cell *cell, const struct kiln_display *display, void *data) {
    (void)cell;
    struct trial *trial = data;
    trial->is_right = strcmp(OR_DEFAULT(kiln_display_get(display, "text"), ""), trial->value) == 0;
}

static void on_done(kiln_cell *cell, const struct kiln_cell_result *result, void *data) {
    (void)cell;
    struct trial *trial = data;
    if (result->name) die("a cell failed: %s: %s", result->name, result->value);
    if (!trial->is_right) die("a cell's value was not %s", trial->value);
    trial->is_done = true;
}

void box_run_cell(struct box *box, const char *code, const char *value) {
    struct trial trial = {.value = value};
    struct kiln_cell_options options = {sizeof options, code, .on_display = on_display, .on_done = on_done,
                                        .data = &trial};
    MUST(kiln_cell_run, box->sandbox, &options, NULL);
    await(&trial.is_done);
}

static void time_cells(struct box *box) {
    for (int number = -CELLS_IN_A_TURN; number < CELLS_IN_A_TURN; number++) { /* the first half warms up */
        char code[32], value[16];
        snprintf(code, sizeof code, "%d + 1", number);
        snprintf(value, sizeof value, "%d", number + 1);
        double start_ms = now_ms();
        box_run_cell(box, code, value);
        if (number >= 0) sample("cell.kiln", now_ms() - start_ms);
    }
}

static void time_first_result(void) {
    struct box box;
    idle_for(REST_MS);
    pool_is_full = false;
    double start_ms = now_ms();
    box_create(&box, 0);
    box_run_cell(&box, FIRST_CELL, FIRST_VALUE);
    sample("pandas.kiln", now_ms() - start_ms);
    box_await(&box, "pool");
    box_close(&box);
    await(&pool_is_full);
}

static void pass_on(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job, (void)data;
    fwrite(bytes, 1, len, from == KILN_STDOUT ? stdout : stderr);
}

static void run_peer(struct box *box, bool is_measured) {
    char count[16];
    bool is_done = false;
    snprintf(count, sizeof count, "%d", is_measured ? CELLS_IN_A_TURN : 0);
    struct kiln_job_options options = {
        sizeof options,
        ARGV("python3", "peer/drive_kernel.py", FIRST_CELL, FIRST_VALUE, count),
        .env = ARGV("PYTHONPATH=peer"),
        .on_output = is_measured ? pass_on : NULL,
        .on_done = on_success,
        .data = &is_done};
    MUST(kiln_job_start, box->sandbox, &options, NULL);
    await(&is_done);
}

void measure_cells(void) {
    struct box live;
    box_image = IMAGE;
    make_template();
    box_create(&live, 0);
    box_put(&live, built("ipykernel"), "peer");
    run_peer(&live, false); /* which leaves its bytecode, and its files in the page cache */

    kiln_pool *pool = pool_open();
    await(&pool_is_full);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < STARTS_IN_A_TURN; i++) time_first_result();
        time_cells(&live);
        run_peer(&live, true);
    }
    kiln_pool_close(pool);
    box_close(&live);
}
