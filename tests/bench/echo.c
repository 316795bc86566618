/* A key's way to a program on a terminal and back, in an idle sandbox and during a download. */
#include "tests/bench/payload.h"

enum { ROUNDS = 12, IDLE_KEYS = 40, KEY_GAP_MS = 5 };

static bool has_echo;

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job, (void)from, (void)bytes, (void)len, (void)data;
    has_echo = true;
}

static double time_key(kiln_job *terminal) {
    idle_for(KEY_GAP_MS);
    has_echo = false;
    double start_ms = now_ms();
    kiln_job_write(terminal, "x", 1);
    await(&has_echo);
    return now_ms() - start_ms;
}

/* The program echoes, as a shell's line editor does, and not the terminal's driver. */
static kiln_job *open_terminal(struct box *box) {
    struct kiln_job_options options = {.size = sizeof options,
                                       .argv = ARGV("sh", "-c", "stty raw -echo && printf . && exec cat"),
                                       .flags = KILN_JOB_TERMINAL,
                                       .on_output = on_output};
    kiln_job *terminal;
    MUST(kiln_job_start, box->sandbox, &options, &terminal);
    await(&has_echo);
    for (int key = 0; key < IDLE_KEYS; key++) time_key(terminal);
    return terminal;
}

void measure_echo(void) {
    struct box box;
    struct passage passage;
    box_create(&box, 0);
    payload_start_upload(&box, PAYLOAD_PATH, &passage);
    payload_await(&passage);
    box_run(&box, ARGV("sync"));
    payload_start_download(&box, &passage); /* into the page cache */
    payload_await(&passage);
    kiln_job *terminal = open_terminal(&box);

    for (int round = 0; round < ROUNDS; round++) {
        for (int key = 0; key < IDLE_KEYS; key++) sample("echo.idle", time_key(terminal));
        payload_start_download(&box, &passage);
        while (!passage.is_done) {
            bool was_flowing = passage.moved_bytes > 0;
            double echo_ms = time_key(terminal);
            if (was_flowing && passage.moved_bytes < PAYLOAD_BYTES) sample("echo.busy", echo_ms);
        }
        payload_await(&passage);
    }
    box_close(&box);
}
