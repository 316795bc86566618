#include "host/cli/local_relay.h"

#include "host/cli/inlet.h"
#include "host/cli/relay.h"
#include "host/cli/terminal.h"

static void on_writable(kiln_job *job, void *data) {
    (void)job, (void)data;
    relay_feed();
}

void local_relay_configure(struct kiln_job_options *options, bool on_terminal) {
    if (on_terminal) {
        options->flags |= KILN_JOB_TERMINAL;
        terminal_get_size(&options->rows, &options->columns);
    }
    if (!inlet_is_null()) options->flags |= KILN_JOB_INPUT;
    options->on_writable = on_writable;
}

static size_t write_input(void *job, struct bytes input) {
    return kiln_job_write(job, input.data, input.len);
}

static void close_input(void *job) {
    kiln_job_close_input(job);
}

static void resize(void *job, uint32_t rows, uint32_t columns) {
    kiln_job_resize(job, rows, columns, NULL);
}

static void hold(void *job, enum kiln_output output, bool is_held) {
    (is_held ? kiln_job_pause : kiln_job_resume)(job, output);
}

static void cancel(void *job) {
    kiln_job_cancel(job);
}

void local_relay_start(kiln_job *job, bool on_terminal) {
    static const struct relay_calls calls = {write_input, close_input, resize, hold, cancel};
    relay_start(&calls, job, on_terminal);
}
