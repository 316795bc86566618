/* `kiln doctor`: says what this machine can do, and how to fix what it cannot. */
#include "host/cli/command.h"
#include "host/cli/library.h"
#include "host/cli/say.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

static const struct {
    const char *name, *verdict;
} healths[] = {
    [KILN_HEALTHY] = {"healthy", "Sandboxes can run here."},
    [KILN_DEGRADED] = {"degraded", "Sandboxes can run here, with the limits above."},
    [KILN_BROKEN] = {"broken", "Sandboxes cannot run here until what is broken is fixed."},
};

static enum kiln_health diagnose(kiln_finding_cb on_finding, void *data) {
    struct error err;
    AUTO(library_close) kiln_broker *broker = NULL;
    if (library_open(&broker, &err) == 0) return kiln_broker_diagnose(broker, on_finding, data);
    on_finding(&(struct kiln_finding){"set-up", KILN_BROKEN, err.message, err.remedy}, data);
    return KILN_BROKEN;
}

static void print_row(const char *health, const char *subject, const char *label, const char *text) {
    char escaped[SAY_LINE_BYTES];
    text_escape(escaped, sizeof escaped, text, strlen(text), TEXT_ONE_LINE);
    printf("%-9s %-11s %s%s\n", health, subject, label, escaped);
}

static void print_finding(const struct kiln_finding *finding, void *data) {
    (void)data;
    print_row(healths[finding->health].name, finding->subject, "", finding->detail);
    if (finding->remedy[0]) print_row("", "", "remedy: ", finding->remedy);
}

static enum kiln_health print_table(void) {
    enum kiln_health worst = diagnose(print_finding, NULL);
    printf("\n%s\n", healths[worst].verdict);
    return worst;
}

static void collect_finding(const struct kiln_finding *finding, void *findings) {
    json_array_append_new(findings, json_pack("{ss ss so so}", "subject", finding->subject, "health",
                                              healths[finding->health].name, "detail",
                                              value_of_escaped(finding->detail), "remedy",
                                              value_of_escaped(finding->remedy)));
}

static enum kiln_health print_json(void) {
    json_auto_t *findings = json_array();
    enum kiln_health worst = diagnose(collect_finding, findings);
    json_auto_t *all = json_pack("{ss sO}", "health", healths[worst].name, "findings", findings);
    json_dumpf(all, stdout, JSON_INDENT(2));
    putchar('\n');
    return worst;
}

static int run_doctor(struct settings *settings, char **operands) {
    (void)operands;
    enum kiln_health worst = settings->json ? print_json() : print_table();
    return worst == KILN_BROKEN ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command command_doctor = {
    .path = "kiln doctor",
    .summary = "Check what this machine can do, and say how to fix the rest",
    .details = "The exit status is 1 if sandboxes cannot run, else 0.\n",
    .options = (const struct option_group *const[]){&settings_help, &settings_json, NULL},
    .run = run_doctor,
};
