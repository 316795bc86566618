/* Callbacks only note what is wanted. The one loop in `follow` does it, so requests go out in order.
 *
 * That ends with the job's result, with the loss of its events, or with our leaving: after a signal, a
 * failure of our stdio, the detach keys, or a timeout that the server has not reported. */
#include "host/cli/remote/tether.h"

#include "host/cli/await.h"
#include "host/cli/ending.h"
#include "host/cli/interrupt.h"
#include "host/cli/relay.h"
#include "host/cli/remote/ask.h"
#include "host/cli/remote/detach_keys.h"
#include "host/cli/remote/events.h"
#include "host/cli/remote/feed.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"

#define ORDER_MS 5000 /* for the server to answer an order, which someone is waiting for */

/* Undoes what a program that we leave may have switched on: the other screen (saving the cursor first makes
 * that harmless where it is not), a hidden cursor, the mouse, focus and paste reports, key modes and colours.
 */
#define PLAIN_SCREEN "\0337\033[?1049l\033[?25h\033[?1000;1002;1003;1004;1006;2004l\033[?1l\033>\033[m"

static struct {
    const struct settings *settings;
    enum tether_kind kind;
    const char *sandbox;
    struct events events;
    struct feed feed;
    bool has_started, is_feed_checked;
    uint64_t timeout_at_ms; /* NO_DEADLINE until a job with a timeout has started */

    int signal; /* to pass on */
    uint32_t rows, columns;
    bool must_resize, is_cancelled;
    struct detach_keys keys;
} tether;

static bool is_shell(void) {
    return tether.kind != TETHER_COMMAND;
}

/* ---- What the relay and signals ask for ---- */

static size_t write_input(void *job, struct bytes input) {
    (void)job;
    if (feed_is_full(&tether.feed)) return 0;
    AUTO(buffer_free) struct buffer sifted = {0};
    if (is_shell() && detach_keys_sift(&tether.keys, input, &sifted) < 0) relay_fail(&NO_MEMORY);
    feed_write(&tether.feed, is_shell() ? buffer_bytes(&sifted) : input);
    return input.len;
}

/* A shell's input ends only when our terminal hangs up, which is no reason to end the shell. */
static void close_input(void *job) {
    (void)job;
    if (is_shell())
        tether.keys.are_typed = true;
    else
        feed_close_input(&tether.feed);
}

static void resize(void *job, uint32_t rows, uint32_t columns) {
    (void)job;
    tether.must_resize = true;
    tether.rows = rows;
    tether.columns = columns;
}

static void cancel(void *job) {
    (void)job;
    tether.is_cancelled = true;
}

static bool forward_signal(int signal, void *data) {
    (void)data;
    if (is_shell() || tether.events.has_result) return false;
    tether.signal = signal;
    return true;
}

/* ---- Orders ---- */

static struct request order(const char *method, const char *path, const struct body *body) {
    return (struct request){
        method, path, {tether.sandbox, tether.events.job.text}, .body = body, .limit_ms = ORDER_MS};
}

/* An order fails when the job has just ended or the server has gone, and the events tell of both. */
static void send_order(const char *path, const struct body *body) {
    struct error ignored;
    const struct request request = order("POST", path, body);
    ask(&request, NULL, &ignored);
}

static void send_size(uint32_t rows, uint32_t columns) {
    AUTO(body_free) struct body body = {0};
    body_count(&body, "rows", rows);
    body_count(&body, "columns", columns);
    send_order(JOB "/resize", &body);
}

static void send_signal(void) {
    AUTO(body_free) struct body body = {0};
    body_count(&body, "signal", (uint64_t)tether.signal);
    tether.signal = 0;
    send_order(JOB "/signal", &body);
}

/* Input that came too late for the job is no loss. Any other would be taken for the whole. */
static void check_feed(void) {
    tether.is_feed_checked = true;
    struct error err;
    json_auto_t *job = NULL;
    const struct request request = order("GET", JOB, NULL);
    bool is_out_of_reach = tether.feed.failure.code == ENOENT || tether.feed.failure.code == EBUSY;
    if (is_out_of_reach || ask(&request, &job, &err) < 0 || !says(job, "state", "running")) return;
    err = tether.feed.failure;
    error_format_context(&err, "pass on stdin");
    err.code = EIO; /* whatever broke, it was not a reader of ours that left */
    relay_fail(&err);
}

static bool has_feed_failed(void) {
    return tether.feed.failure.code && !tether.is_feed_checked;
}

static bool has_orders(void) {
    return tether.has_started && (tether.signal || tether.must_resize || has_feed_failed());
}

static void send_orders(void) {
    if (tether.signal) send_signal();
    if (has_feed_failed()) check_feed();
    if (!tether.must_resize) return;
    tether.must_resize = false;
    send_size(tether.rows, tether.columns);
}

/* ---- Following ---- */

static void begin(void) {
    static const struct relay_calls calls = {write_input, close_input, resize, NULL, cancel};
    tether.has_started = true;
    if (tether.settings->job.timeout_ms)
        tether.timeout_at_ms = monotonic_ms() + tether.settings->job.timeout_ms;
    if (is_shell() && !tether.settings->quiet)
        say("%s job %s of %s; " DETACH_KEYS " leaves it running",
            tether.kind == TETHER_OLD_SHELL ? "back in the shell that is" : "this shell is",
            tether.events.job.text, tether.sandbox);
    feed_open(&tether.feed, tether.sandbox, tether.events.job.text, relay_feed);
    relay_start(&calls, &tether, tether.settings->terminal);
    /* Programs redraw only when the size changes, so first it is another. */
    if (tether.kind == TETHER_OLD_SHELL && tether.must_resize) send_size(tether.rows + 1, tether.columns);
}

static bool must_leave(void) {
    return interrupt_is_urgent() || tether.is_cancelled || tether.keys.are_typed;
}

static bool needs_attention(const void *data) {
    (void)data;
    return must_leave() || has_orders() || (!relay_is_full() && call_has_line(&tether.events.call));
}

/* Returns 0 with the job's result, or when we must leave. */
static int follow(struct error *err) {
    for (;;) {
        bool is_timed = tether.timeout_at_ms != NO_DEADLINE;
        if (!await(needs_attention, NULL, is_timed ? tether.timeout_at_ms + ORDER_MS : NO_DEADLINE))
            return error_set(err, ETIME, "the command's output and its end were not seen within its timeout");
        if (has_orders()) send_orders();
        if (must_leave()) return 0;

        while (!relay_is_full() && !tether.is_cancelled && call_has_line(&tether.events.call)) {
            int got = events_take(&tether.events, err);
            if (got == 0 && !tether.events.has_result) return error_set(err, EIO, "the job's events stopped");
            if (got <= 0) return got;
            if (!tether.has_started && tether.events.job.text[0]) begin();
        }
    }
}

/* ---- The end ---- */

static void kill_command(void) {
    struct error err;
    const struct request request = order("DELETE", JOB, NULL);
    if (ask(&request, NULL, &err) == 0 || err.code == ENOENT) return;
    error_format_context(&err, "the command may still be running");
    say_error(&err);
}

/* The request may have been carried out, and without the job's number there is no ending it. */
static void warn_of_unseen_start(void) {
    struct error err;
    error_format(&err, EINTR, "the %s may still be running: the server had not yet said whether it started",
                 is_shell() ? "shell" : "command");
    error_format_remedy(&err, "see `kiln ls %s`", tether.sandbox);
    say_error(&err);
}

static bool is_feed_drained(const void *data) {
    return feed_is_drained(data);
}

static void leave_shell(void) {
    if (!tether.has_started) return;
    if (isatty(STDOUT_FILENO))
        relay_output(KILN_STDOUT, (struct bytes){(const uint8_t *)PLAIN_SCREEN, strlen(PLAIN_SCREEN)});
    if (tether.keys.are_typed) await(is_feed_drained, &tether.feed, monotonic_ms() + ORDER_MS);
}

static void take_loss(struct outcome *outcome, struct error *err) {
    bool is_overdue = err->code == ETIME;
    if (is_overdue && !is_shell()) kill_command();
    if (!is_overdue && tether.has_started && is_shell())
        error_format_remedy(err, "if the shell lives, `kiln shell %s` leads back to it", tether.sandbox);
    else if (!is_overdue && tether.has_started)
        error_format_remedy(err, "the job was not ended; see `kiln logs --follow %s %s`", tether.sandbox,
                            tether.events.job.text);
    outcome_fail(outcome, is_overdue ? KILN_TIMEOUT : KILN_FAILED,
                 is_overdue ? STATUS_TIMEOUT : STATUS_FAILED, err);
}

static void take_result(struct outcome *outcome) {
    *outcome = tether.events.outcome;
    if (outcome->error.message[0]) say_error(&outcome->error);
    if (!tether.settings->quiet) outcome_warn(outcome);
}

static void conclude(struct outcome *outcome, struct error *loss) {
    relay_stop();
    call_close(&tether.events.call);
    if (is_shell() && !tether.events.has_result) leave_shell();
    if (tether.events.has_result)
        take_result(outcome);
    else if (loss)
        take_loss(outcome, loss);
    else if (!tether.has_started)
        warn_of_unseen_start();
    else if (!is_shell())
        kill_command();
    else if (!tether.settings->quiet)
        say("the shell runs on; `kiln shell %s` leads back to it", tether.sandbox);
}

int tether_run(const struct settings *settings, enum tether_kind kind, const char *sandbox,
               struct request request) {
    tether.settings = settings;
    tether.kind = kind;
    tether.sandbox = sandbox;
    tether.timeout_at_ms = NO_DEADLINE;
    tether.events.is_quiet = settings->quiet;
    request.streams_reply = true;

    struct error err;
    struct report report;
    if (report_open(&report, settings->report, &err) < 0 || relay_open(&err) < 0) return say_failure(&err);
    ending_catch_early_signals(&report);
    bool is_sent = call_start(&tether.events.call, &request, &err) == 0;
    interrupt_catch(forward_signal, NULL, OR_DEFAULT(settings->sandbox.grace_ms, SIGNAL_GRACE_MS));

    struct outcome outcome = {0};
    conclude(&outcome, !is_sent || follow(&err) < 0 ? &err : NULL);
    ending_finish(&outcome, &report, tether.timeout_at_ms);
    return outcome.result.exit_code;
}
