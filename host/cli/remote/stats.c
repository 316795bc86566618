/* `kiln stats`: shows what a sandbox uses, as it changes. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/cli/terminal.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

#define DEFAULT_INTERVAL_MS 1000
#define ONCE_INTERVAL_MS 250

#define COLUMNS "%-10s %-5s %-11s %-11s %-7s %s\n"
#define CLEAR_LINE "\r\033[K"
#define PANEL_LINES 4

/* A sample in words. */
struct reading {
    double cpu_percent;
    struct phrase uptime, cpu, memory, disk, read, written, memory_bar, disk_bar;
};

static void read_usage(const json_t *sample, const char *what, struct phrase *words, struct phrase *bar) {
    uint64_t used = count_at(sample, phrase_of("%s_used_bytes", what).text);
    uint64_t total = count_at(sample, phrase_of("%s_total_bytes", what).text);
    *words = phrase_of("%s/%s", phrase_of_bytes(used).text, phrase_of_bytes(total).text);
    *bar = phrase_of_share((double)used, (double)total);
}

static struct reading read_sample(const json_t *sample) {
    double cpu_percent = json_number_value(json_object_get(sample, "cpu_percent"));
    struct reading reading = {
        .cpu_percent = cpu_percent,
        .cpu = phrase_of("%.0f%%", cpu_percent),
        .uptime = phrase_of_ms(count_at(sample, "uptime_ms")),
        .read = phrase_of_bytes(count_at(sample, "read_bytes")),
        .written = phrase_of_bytes(count_at(sample, "written_bytes")),
    };
    read_usage(sample, "memory", &reading.memory, &reading.memory_bar);
    read_usage(sample, "disk", &reading.disk, &reading.disk_bar);
    return reading;
}

typedef void view(const json_t *sample, bool is_first);

static void show_as_json(const json_t *sample, bool is_first) {
    (void)is_first;
    show_json(sample);
}

static void show_as_row(const json_t *sample, bool is_first) {
    struct reading now = read_sample(sample);
    if (is_first) printf(COLUMNS, "UPTIME", "CPU", "MEMORY", "DISK", "READ", "WRITTEN");
    printf(COLUMNS, now.uptime.text, now.cpu.text, now.memory.text, now.disk.text, now.read.text,
           now.written.text);
    show_flush();
}

/* Each is drawn over the last. No mode of the terminal is changed, so Ctrl-C leaves nothing to restore. */
static void show_as_panel(const json_t *sample, bool is_first) {
    struct reading now = read_sample(sample);
    if (!is_first) printf("\033[%dA", PANEL_LINES);
    printf(CLEAR_LINE "cpu    %s %s\n", phrase_of_share(now.cpu_percent, 100).text, now.cpu.text);
    printf(CLEAR_LINE "memory %s %s\n", now.memory_bar.text, now.memory.text);
    printf(CLEAR_LINE "disk   %s %s\n", now.disk_bar.text, now.disk.text);
    printf(CLEAR_LINE "up %s, read %s, wrote %s\n", now.uptime.text, now.read.text, now.written.text);
    show_flush();
}

/* A sandbox that has been paused or has ended is how this comes to its natural end. */
static int explain_end(const char *id, bool was_cut, struct error *err) {
    struct error ignored;
    json_auto_t *sandbox = NULL;
    if (ask_for_sandbox(id, &sandbox, &ignored) < 0 || says(sandbox, "state", "running"))
        return was_cut ? -1 : error_set(err, EPIPE, "the server stopped sending samples");
    say("%s %s", id, says(sandbox, "state", "paused") ? "has been paused" : "has ended");
    return 0;
}

static int watch(const struct settings *settings, const char *id, view *show, struct error *err) {
    bool once = settings->remote.once;
    struct phrase interval = phrase_of_count(
        OR_DEFAULT(settings->remote.interval_ms, once ? ONCE_INTERVAL_MS : DEFAULT_INTERVAL_MS));
    const struct request request = {
        "GET", SANDBOX "/stats", {id}, {{"interval_ms", interval.text}}, .streams_reply = true};
    AUTO(call_close) struct call call = {0};
    if (call_start(&call, &request, err) < 0) return -1;

    for (size_t count = 0; !ferror(stdout); count++) {
        json_auto_t *sample = NULL;
        int got = call_take_line(&call, &sample, err);
        if (got < 0 && count == 0) return -1;
        if (got <= 0) return explain_end(id, got < 0, err);
        /* The first sample's CPU figure covers all the time since the boot. */
        if (once && count == 0) continue;
        show(sample, once || count == 0);
        if (once) break;
    }
    return 0;
}

static int run_stats(struct settings *settings, char **operands) {
    view *show = settings->json                       ? show_as_json
                 : terminal_can_redraw(STDOUT_FILENO) ? show_as_panel
                                                      : show_as_row;
    struct error err;
    return watch(settings, operands[0], show, &err) < 0 ? say_failure(&err) : 0;
}

const struct command command_stats = {
    .path = "kiln stats",
    .operands = "ID",
    .summary = "Show a sandbox's use of CPU, memory and disk",
    .details = "On a terminal the figures change in place; elsewhere each sample is a line.\n"
               "They are the guest's word.\n",
    .options = OPTIONS(GROUP("Samples", {"once", NULL, "show one, and exit", FLAG(remote.once)},
                             {"interval", "TIME", "the time between them (default: 1s)",
                              NUMBER(remote.interval_ms, quantity_ms, 1)}),
                       &settings_help, &settings_json),
    .least_operands = 1,
    .most_operands = 1,
    .run = run_stats,
};
