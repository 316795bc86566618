/* Pause, resume, snapshot and fork, of a sandbox in which Python prints without rest. The longest gap in that
 * output is how long the source stood still. */
#include "tests/bench/bench.h"
#include "tests/bench/floor.h"

#define SNAPSHOT_NAME "bench"
enum { ROUNDS = 5, REST_MS = 300 };

static struct box source;
static bool has_ticked;
static double last_tick_ms, longest_gap_ms;

static void on_tick(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job, (void)from, (void)bytes, (void)len, (void)data;
    longest_gap_ms = MAX(longest_gap_ms, now_ms() - last_tick_ms);
    last_tick_ms = now_ms();
    has_ticked = true;
}

static void await_tick(void) {
    has_ticked = false;
    await(&has_ticked);
}

static void on_finished(kiln_sandbox *sandbox, const kiln_error *error, void *data) {
    (void)sandbox;
    if (error) die("%s", error->message);
    *(bool *)data = true;
}

static void on_saved(kiln_sandbox *sandbox, const struct kiln_snapshot *snapshot, const kiln_error *error,
                     void *data) {
    (void)snapshot;
    on_finished(sandbox, error, data);
}

static double begin(void) {
    idle_for(REST_MS);
    longest_gap_ms = 0;
    return now_ms();
}

static void time_snapshot(void) {
    bool is_saved = false;
    double start_ms = begin();
    MUST(kiln_sandbox_snapshot, source.sandbox, SNAPSHOT_NAME, on_saved, &is_saved);
    await(&is_saved);
    sample("snapshot.kiln", now_ms() - start_ms);
    await_tick();
    sample("snapshot.standstill", longest_gap_ms);
    MUST(kiln_snapshot_remove, broker, SNAPSHOT_NAME);
}

static void time_fork(void) {
    struct box copy = {0};
    struct kiln_sandbox_options options = box_options(&copy);
    double start_ms = begin();
    MUST(kiln_sandbox_fork, source.sandbox, &options, 1, &copy.sandbox);
    box_run(&copy, ARGV(TRUE_PATH));
    sample("fork.kiln", now_ms() - start_ms);
    await_tick();
    sample("fork.standstill", longest_gap_ms);
    box_close(&copy);
}

static void time_pause(void) {
    bool is_paused = false, is_resumed = false;
    double start_ms = begin();
    MUST(kiln_sandbox_pause, source.sandbox, on_saved, &is_paused);
    await(&is_paused);
    sample("pause.kiln", now_ms() - start_ms);

    start_ms = begin();
    MUST(kiln_sandbox_resume, source.sandbox, 0, on_finished, &is_resumed);
    await(&is_resumed);
    box_run(&source, ARGV(TRUE_PATH));
    sample("resume.kiln", now_ms() - start_ms);
}

void measure_snapshots(void) {
    struct kiln_job_options options = {
        .size = sizeof options,
        .argv = ARGV("python3", "-u", "-c", "import time\nwhile True: print(); time.sleep(0.01)"),
        .on_output = on_tick};
    make_template();
    box_create(&source, 0);
    MUST(kiln_job_start, source.sandbox, &options, NULL);
    await_tick();
    for (int round = 0; round < ROUNDS; round++) {
        time_snapshot();
        time_fork();
        time_pause();
    }
    box_close(&source);
}
