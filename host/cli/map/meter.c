#include "host/cli/map/meter.h"

#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#define NAMED_FAILURES 10

/* With wrapping off, a narrow terminal cuts the bar. Erasing it ends in a newline, as other words expect. */
#define BAR(text) "\r\033[?7l" text "\033[K\033[?7h"
#define ERASE_BAR "\r\033[K\033[A\n"

static struct {
    struct outlet *outlet;
    bool is_quiet, has_bar, is_bar_shown;
    uint64_t began_ms, drawn_ms;
    uint64_t total, done, failed, replayed, retried, cut;
    uint64_t failed_lines[NAMED_FAILURES]; /* the lowest, in order */
} meter;

int meter_open(uint64_t total, bool is_quiet, struct error *err) {
    if (!(meter.outlet = outlet_open(STDERR_FILENO, err))) return -1;
    say_through(meter.outlet);
    meter.total = total;
    meter.is_quiet = is_quiet;
    meter.has_bar = !is_quiet && isatty(STDERR_FILENO) && strcmp(OR_DEFAULT(getenv("TERM"), ""), "dumb") != 0;
    meter.began_ms = monotonic_ms();
    return 0;
}

struct sentence {
    char text[512];
};

PRINTF_LIKE(2) static void add(struct sentence *sentence, const char *format, ...) {
    size_t len = strlen(sentence->text);
    va_list args;
    va_start(args, format);
    vsnprintf(sentence->text + len, sizeof sentence->text - len, format, args);
    va_end(args);
}

/* ---- The bar ---- */

void meter_draw(void) {
    uint64_t now_ms = monotonic_ms();
    if (!meter.has_bar || now_ms - meter.drawn_ms < METER_TICK_MS || outlet_is_full(meter.outlet)) return;
    meter.drawn_ms = now_ms;
    double per_ms = (double)(meter.done - meter.replayed) / (double)MAX(now_ms - meter.began_ms, 1);
    bool has_total = meter.total > 0 && meter.total >= meter.done;

    struct sentence words = {""}, bar = {""};
    if (has_total)
        add(&words, "%s %" PRIu64 "/%" PRIu64, phrase_of_share((double)meter.done, (double)meter.total).text,
            meter.done, meter.total);
    else
        add(&words, "%" PRIu64 " done", meter.done);
    if (meter.failed) add(&words, "  %" PRIu64 " failed", meter.failed);
    if (per_ms > 0) add(&words, "  %.*f/s", per_ms < 0.001 ? 2 : 1, per_ms * 1000);
    if (per_ms > 0 && has_total)
        add(&words, "  %s left", phrase_of_ms((uint64_t)((double)(meter.total - meter.done) / per_ms)).text);
    add(&bar, BAR("%s"), words.text);
    outlet_write(meter.outlet, bar.text, strlen(bar.text));
    meter.is_bar_shown = true;
}

void meter_make_way(const struct outlet *outlet) {
    if (outlet != meter.outlet || !meter.is_bar_shown) return;
    outlet_write(meter.outlet, ERASE_BAR, strlen(ERASE_BAR));
    meter.is_bar_shown = false;
}

void meter_clear(void) {
    meter_make_way(meter.outlet);
}

/* ---- Items ---- */

/* Each result says the same, so a reader of stderr that has stalled only misses a repeat. */
static void note_failure(const struct item *item, const char *sequel) {
    if (outlet_is_full(meter.outlet)) return;
    const struct outcome *outcome = &item->last.outcome;
    struct error err = outcome->error;
    if (!err.message[0] && outcome->result.signal)
        error_format(&err, 0, "ended by signal %d", outcome->result.signal);
    else if (!err.message[0])
        error_format(&err, 0, "exited with status %d", outcome->result.exit_code);
    meter_make_way(meter.outlet);
    const char *advice = OR_DEFAULT(sequel, err.remedy);
    say("line %" PRIu64 ": %s%s%s", item->line, err.message, advice[0] ? "; " : "", advice);
}

static void remember_failure(uint64_t line) {
    size_t at = MIN(meter.failed, NAMED_FAILURES);
    for (; at > 0 && meter.failed_lines[at - 1] > line; at--)
        if (at < NAMED_FAILURES) meter.failed_lines[at] = meter.failed_lines[at - 1];
    if (at < NAMED_FAILURES) meter.failed_lines[at] = line;
    meter.failed++;
}

void meter_count(const struct item *item) {
    meter.done++;
    meter.replayed += item->is_replayed;
    meter.retried += item->attempts > 1;
    meter.cut += item->last.out.omitted_bytes || item->last.err.omitted_bytes;
    if (!item_has_failed(item)) return;
    remember_failure(item->line);
    if (!item->is_replayed) note_failure(item, NULL);
}

void meter_note_retry(const struct item *item) {
    if (!meter.is_quiet) note_failure(item, "trying again");
}

void meter_warn(const struct item *item, const char *warning) {
    if (meter.is_quiet || outlet_is_full(meter.outlet)) return;
    meter_make_way(meter.outlet);
    say("line %" PRIu64 ": warning: %s", item->line, warning);
}

bool meter_has_failures(void) {
    return meter.failed > 0;
}

/* ---- The summary ---- */

static void add_failures(struct sentence *summary) {
    add(summary, ", %" PRIu64 " failed", meter.failed);
    for (size_t i = 0; i < MIN(meter.failed, NAMED_FAILURES); i++)
        add(summary, "%s%" PRIu64,
            i                   ? ", "
            : meter.failed == 1 ? " (line "
                                : " (lines ",
            meter.failed_lines[i]);
    if (meter.failed) add(summary, meter.failed > NAMED_FAILURES ? "...)" : ")");
}

void meter_close(void) {
    meter_make_way(meter.outlet);
    meter.has_bar = false;
    if (meter.is_quiet) return;
    struct sentence summary = {""};
    add(&summary, "%" PRIu64 " succeeded", meter.done - meter.failed);
    add_failures(&summary);
    if (meter.total > meter.done) add(&summary, ", %" PRIu64 " not done", meter.total - meter.done);
    add(&summary, ", in %s", phrase_of_ms(monotonic_ms() - meter.began_ms).text);
    if (meter.replayed) add(&summary, "; %" PRIu64 " from the journal", meter.replayed);
    if (meter.retried) add(&summary, "; %" PRIu64 " retried", meter.retried);
    if (meter.cut) add(&summary, "; %" PRIu64 " printed more than --keep-output", meter.cut);
    say("%s", summary.text);
}
