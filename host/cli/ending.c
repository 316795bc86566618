/* Brings a run to its end once the job is over. */
#include "host/cli/ending.h"

#include "host/cli/await.h"
#include "host/cli/interrupt.h"
#include "host/cli/outlet.h"
#include "host/cli/relay.h"
#include "host/cli/status.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <signal.h>
#include <string.h>

#define LAST_WORDS_MS 500 /* once time is up: enough for a reader that is reading */

/* A signal handler cannot allocate, so each signal's report is made beforehand. */
static struct {
    const struct report *report;
    char *texts[NSIG];
} early;

static void on_early_signal(int signal) {
    if (early.texts[signal]) report_store(early.report, early.texts[signal]);
    _exit(STATUS_SIGNALED + signal);
}

void ending_catch_early_signals(const struct report *report) {
    early.report = report;
    for (int i = 0; report->path && i < INTERRUPT_COUNT; i++) {
        struct outcome interrupted = {0};
        outcome_signal(&interrupted, interrupt_signals[i]);
        early.texts[interrupt_signals[i]] = report_format(&interrupted);
    }
    interrupt_catch_early(on_early_signal);
}

void ending_note_disruption(struct outcome *outcome) {
    struct error err;
    if (interrupt_received()) {
        outcome_signal(outcome, interrupt_received());
    } else if (relay_take_failure(&err)) {
        if (err.code != EPIPE)
            outcome_fail(outcome, KILN_FAILED, STATUS_FAILED, &err);
        else if (outcome->result.exit_code == 0)
            outcome_signal(outcome, SIGPIPE);
    }
}

static bool is_drained(const void *data) {
    (void)data;
    return outlets_are_drained();
}

static bool is_drained_or_unwanted(const void *data) {
    return is_drained(data) || interrupt_is_urgent();
}

static bool drain(uint64_t deadline_ms) {
    await(is_drained_or_unwanted, NULL, deadline_ms);
    return await(is_drained, NULL, monotonic_ms() + LAST_WORDS_MS);
}

/* Outside a VM the command itself would have met the closed pipe, or waited for its reader until it timed
 * out. Here it may have finished first, but a success with lost output would be a lie. */
static void deliver_output(struct outcome *outcome, uint64_t deadline_ms) {
    bool is_delivered = drain(deadline_ms);
    ending_note_disruption(outcome);
    if (is_delivered || outcome->result.exit_code != 0) return;
    struct error err;
    error_format(&err, ETIMEDOUT, "the command's output was not read within its timeout");
    outcome_fail(outcome, KILN_TIMEOUT, STATUS_TIMEOUT, &err);
}

static int send_report(const struct outcome *outcome, const struct report *report, uint64_t deadline_ms,
                       struct error *err) {
    AUTO_FREE char *text = report_format(outcome);
    if (!text) return error_no_memory(err);
    if (report->name) return report_store(report, text) < 0 ? error_errno(err, "write") : 0;

    struct outlet *outlet = outlet_open(report->fd, err);
    if (!outlet) return -1;
    if (outlet_is_mid_line(outlet)) outlet_write(outlet, "\n", 1);
    outlet_write(outlet, text, strlen(text));
    drain(deadline_ms);
    errno = outlet_failure(outlet);
    return errno ? error_errno(err, "write") : 0;
}

void ending_finish(struct outcome *outcome, const struct report *report, uint64_t output_deadline_ms) {
    deliver_output(outcome, output_deadline_ms);
    struct error err;
    if (report->path && send_report(outcome, report, output_deadline_ms, &err) < 0) {
        error_format_context(&err, "--report %s", report->path);
        outcome_fail(outcome, KILN_FAILED, STATUS_FAILED, &err);
    }
    drain(output_deadline_ms);
}
