/* Moves bytes between a job and kiln's stdio, at the pace of the slower side. */
#include "host/cli/relay.h"

#include "host/cli/inlet.h"
#include "host/cli/outlet.h"
#include "host/cli/say.h"
#include "host/cli/terminal.h"
#include <string.h>
#include <unistd.h>
#include <uv.h>

#define TICK_MS 500

struct output {
    const char *name;
    struct outlet *outlet;
    bool is_used; /* by the job: a failure to write only kiln's own words is no reason to end it */
    bool is_paused;
};

static struct {
    const struct relay_calls *calls;
    void *job; /* while it runs */
    struct output outputs[KILN_STDERR + 1];
    struct error failure;
    bool is_failure_taken;

    bool has_terminal, is_mid_line, has_closed_input;
    uv_signal_t resized, continued;
    uv_timer_t tick;
} relay;

void relay_fail(const struct error *err) {
    if (relay.failure.code) return;
    relay.failure = *err;
    if (relay.job) relay.calls->cancel(relay.job);
}

static void pace_output(enum kiln_output which) {
    struct output *output = &relay.outputs[which];
    if (!output->is_used) return;
    int failure = outlet_failure(output->outlet);
    if (failure) {
        struct error err;
        error_format(&err, failure, "write to %s: %s", output->name, strerror(failure));
        relay_fail(&err);
    } else if (relay.job && relay.calls->hold && outlet_is_full(output->outlet) != output->is_paused) {
        output->is_paused = !output->is_paused;
        relay.calls->hold(relay.job, which, output->is_paused);
    }
}

static void pace_outputs(void) {
    pace_output(KILN_STDOUT);
    pace_output(KILN_STDERR);
}

void relay_output(enum kiln_output from, struct bytes output) {
    relay.outputs[from].is_used = true;
    outlet_write(relay.outputs[from].outlet, output.data, output.len);
    pace_output(from);
}

bool relay_is_full(void) {
    return outlet_is_full(relay.outputs[KILN_STDOUT].outlet) ||
           outlet_is_full(relay.outputs[KILN_STDERR].outlet);
}

static void end_input(int failure) {
    /* The command would take input that was cut short for the whole. */
    if (failure) {
        struct error err;
        error_format(&err, failure, "read stdin: %s", strerror(failure));
        relay_fail(&err);
    } else if (!relay.has_terminal && !relay.has_closed_input) {
        relay.has_closed_input = true;
        relay.calls->close_input(relay.job);
    }
}

void relay_feed(void) {
    if (!relay.job) return;
    struct bytes input = inlet_peek();
    size_t taken = input.len ? relay.calls->write(relay.job, input) : 0;
    if (taken > 0) relay.is_mid_line = input.data[taken - 1] != '\n' && input.data[taken - 1] != '\r';
    inlet_consume(taken);
    int failure;
    if (inlet_has_ended(&failure)) end_input(failure);
}

/* A terminal's end-of-file key counts only at the start of a line. */
static void type_end_of_file(void) {
    const struct bytes newline = {(const uint8_t *)"\n", 1};
    if (relay.is_mid_line) relay.is_mid_line = relay.calls->write(relay.job, newline) == 0;
    if (!relay.is_mid_line) relay.calls->close_input(relay.job);
}

static void on_tick(uv_timer_t *tick) {
    (void)tick;
    int failure;
    if (inlet_is_null() || inlet_has_ended(&failure)) type_end_of_file();
    /* No signal tells a running job that `fg` has brought it to the foreground. */
    else if (!terminal_is_raw())
        terminal_make_raw();
}

static void pass_size(void) {
    uint32_t rows = 0, columns = 0;
    terminal_get_size(&rows, &columns);
    if (rows) relay.calls->resize(relay.job, rows, columns);
}

/* While kiln was stopped, a shell may have set the modes and the window may have changed. */
static void on_terminal_signal(uv_signal_t *handle, int signal) {
    (void)handle;
    if (signal == SIGCONT) terminal_make_raw();
    pass_size();
}

static void follow_terminal(void) {
    uv_loop_t *loop = uv_default_loop();
    uv_signal_init(loop, &relay.resized);
    uv_signal_init(loop, &relay.continued);
    uv_timer_init(loop, &relay.tick);
    uv_signal_start(&relay.resized, on_terminal_signal, SIGWINCH);
    uv_signal_start(&relay.continued, on_terminal_signal, SIGCONT);
    uv_timer_start(&relay.tick, on_tick, TICK_MS, TICK_MS);
    terminal_make_raw();
    pass_size(); /* it may have changed during the boot */
}

static void leave_terminal(void) {
    uv_close((uv_handle_t *)&relay.resized, NULL);
    uv_close((uv_handle_t *)&relay.continued, NULL);
    uv_close((uv_handle_t *)&relay.tick, NULL);
    terminal_restore();
}

int relay_open(struct error *err) {
    struct outlet *out = outlet_open(STDOUT_FILENO, err);
    struct outlet *errors = out ? outlet_open(STDERR_FILENO, err) : NULL;
    if (!errors) return -1;
    relay.outputs[KILN_STDOUT] = (struct output){.name = "stdout", .outlet = out};
    relay.outputs[KILN_STDERR] = (struct output){.name = "stderr", .outlet = errors};
    outlets_watch(pace_outputs);
    say_through(errors);
    return 0;
}

void relay_start(const struct relay_calls *calls, void *job, bool on_terminal) {
    relay.calls = calls;
    relay.job = job;
    relay.has_terminal = on_terminal;
    if (on_terminal) follow_terminal();
    struct error err;
    if (!inlet_is_null() && inlet_start(relay_feed, &err) < 0) relay_fail(&err);
}

void relay_stop(void) {
    if (!relay.job) return;
    relay.job = NULL;
    inlet_stop();
    if (relay.has_terminal) leave_terminal();
}

bool relay_has_failed(void) {
    return relay.failure.code;
}

bool relay_take_failure(struct error *err) {
    pace_outputs();
    if (!relay.failure.code || relay.is_failure_taken) return false;
    relay.is_failure_taken = true;
    *err = relay.failure;
    return true;
}
