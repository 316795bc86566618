/* `kiln cron`: manages the schedules on which the server runs commands. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/sandbox_body.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "host/service/label.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>

#define SCHEDULES "/kiln/v1/schedules"
#define SCHEDULE SCHEDULES "/{}"
#define COMMAND_COLUMNS 60

/* Without its milliseconds. */
static struct phrase phrase_of_time(const char *time) {
    return time[0] ? phrase_of("%.19sZ", time) : phrase_of("-");
}

static struct phrase phrase_of_member(const json_t *object, const char *name) {
    return json_is_integer(json_object_get(object, name)) ? phrase_of_count(count_at(object, name))
                                                          : phrase_of("-");
}

/* ---- Changing ---- */

static int change(const struct settings *settings, const struct request *request) {
    struct error err;
    json_auto_t *schedule = NULL;
    if (ask(request, &schedule, &err) < 0) return say_failure(&err);
    const char *next = text_at(schedule, "next");
    if (settings->json)
        show_json(schedule);
    else if (next[0] && !settings->quiet)
        say("%s runs next at %s, in %s", text_at(schedule, "name"), phrase_of_time(next).text,
            phrase_of_time_until(next).text);
    return 0;
}

static int add_schedule(struct settings *settings, char **operands) {
    AUTO(body_free) struct body body = {0}, sandbox = {0};
    struct error err;
    if (sandbox_body_describe(&sandbox, settings, &err) < 0) return say_failure(&err);
    body_text(&body, "name", operands[0]);
    body_text(&body, "when", operands[1]);
    body_texts(&body, "argv", (const char *const *)operands + 2);
    body_text(&body, "zone", settings->cron.zone);
    body_text(&body, "workdir", settings->job.workdir);
    body_text(&body, "user", settings->job.user);
    body_count(&body, "timeout_ms", settings->job.timeout_ms);
    body_count(&body, "retries", settings->cron.retries);
    body_count(&body, "catch_up_ms", settings->cron.catch_up_ms);
    if (settings_has(settings, "retry-delay"))
        body_value(&body, "retry_delay_ms", value_of_count(settings->cron.retry_delay_ms));
    if (sandbox.object) body_value(&body, "sandbox", TAKE(sandbox.object));
    return change(settings, &(struct request){"POST", SCHEDULES, .body = &body});
}

static int pause_schedule(struct settings *settings, char **operands) {
    return change(settings,
                  &(struct request){"POST", SCHEDULE "/pause", {operands[0]}, .body = &(struct body){0}});
}

static int resume_schedule(struct settings *settings, char **operands) {
    return change(settings,
                  &(struct request){"POST", SCHEDULE "/resume", {operands[0]}, .body = &(struct body){0}});
}

static int remove_schedules(struct settings *settings, char **operands) {
    (void)settings;
    return ask_to_delete_each(SCHEDULE, operands);
}

static int run_now(struct settings *settings, char **operands) {
    const struct request request = {"POST", SCHEDULE "/runs", {operands[0]}, .body = &(struct body){0}};
    struct error err;
    json_auto_t *run = NULL;
    if (ask(&request, &run, &err) < 0) return say_failure(&err);
    if (settings->json)
        show_json(run);
    else
        show_line(phrase_of_member(run, "run").text);
    return 0;
}

/* ---- Listing ---- */

static void add_schedule_row(json_t *table, const json_t *schedule) {
    const char *next = text_at(schedule, "next");
    AUTO_FREE char *command = label_command_line(json_object_get(schedule, "argv"));
    if (command && strlen(command) > COMMAND_COLUMNS)
        memcpy(command + COMMAND_COLUMNS - strlen("..."), "...", sizeof "...");
    TABLE_ADD(table, text_at(schedule, "name"), text_at(schedule, "when"), text_at(schedule, "zone"),
              next[0] ? phrase_of_time(next).text : "paused",
              text_at(json_object_get(schedule, "latest"), "state"), OR_DEFAULT(command, ""));
}

static struct phrase phrase_of_duration(const json_t *entry) {
    int64_t started_ms, ended_ms;
    bool is_known = time_parse(text_at(entry, "started"), &started_ms) == 0 &&
                    time_parse(text_at(entry, "ended"), &ended_ms) == 0 && ended_ms >= started_ms;
    return is_known ? phrase_of_ms((uint64_t)(ended_ms - started_ms)) : phrase_of("-");
}

static void add_entry_row(json_t *table, const json_t *entry) {
    uint64_t count = count_at(entry, "count");
    const char *state = text_at(entry, "state");
    TABLE_ADD(table, phrase_of_member(entry, "run").text, phrase_of_member(entry, "attempt").text,
              phrase_of_time(text_at(entry, "due")).text,
              count > 1 ? phrase_of("%s x%" PRIu64, state, count).text : state,
              phrase_of_member(entry, "exit_code").text, phrase_of_duration(entry).text,
              text_at(entry, "sandbox"), text_at(entry, "error"));
}

static int list(const struct settings *settings, const struct request *request, const char *const *headings,
                void (*add_row)(json_t *table, const json_t *item)) {
    struct error err;
    json_auto_t *items = NULL, *table = json_array();
    if (ask(request, &items, &err) < 0) return say_failure(&err);
    table_add(table, headings);
    for (size_t i = 0; i < json_array_size(items); i++) add_row(table, json_array_get(items, i));
    if (settings->json)
        show_json(items);
    else
        show_table(table);
    return 0;
}

static int list_schedules(struct settings *settings, char **operands) {
    (void)operands;
    static const char *const headings[] = {"NAME", "WHEN", "ZONE", "NEXT", "LATEST", "COMMAND", NULL};
    return list(settings, &(struct request){"GET", .path = SCHEDULES}, headings, add_schedule_row);
}

static int list_history(struct settings *settings, char **operands) {
    static const char *const headings[] = {"RUN",  "ATTEMPT", "DUE",  "STATE", "STATUS",
                                           "TOOK", "SANDBOX", "NOTE", NULL};
    return list(settings, &(struct request){"GET", SCHEDULE "/runs", .values = {operands[0]}}, headings,
                add_entry_row);
}

/* ---- The commands ---- */

static const struct option_spec run_specs[] = {
    {"zone", "NAME", "the time zone of WHEN, such as Europe/Berlin (default: UTC)", TEXT(cron.zone)},
    {"timeout", "TIME", "kill an attempt after this long (default: 1h)",
     NUMBER(job.timeout_ms, quantity_ms, 1)},
    {"retries", "N", "try a run that fails up to N more times (default: 0)",
     NUMBER(cron.retries, quantity_count, 0)},
    {"retry-delay", "TIME", "wait this long before each retry (default: 10s)",
     NUMBER(cron.retry_delay_ms, quantity_ms, 0)},
    {"catch-up", "TIME", "make up for the latest missed time, if at most this late (default: 1h)",
     NUMBER(cron.catch_up_ms, quantity_ms, 1)},
    {"workdir", "PATH", "where the command starts (default: the image's, else home)", TEXT(job.workdir)},
    {"user", "USER[:GROUP]", "who runs it (default: the image's user)", TEXT(job.user)},
    {0},
};

static const struct command command_cron_add = {
    .path = "kiln cron add",
    .synonyms = SYNONYMS("create", "new"),
    .operands = "NAME WHEN [--] CMD [ARG...]",
    .summary = "Add a schedule",
    .details = "WHEN is one word for the shell, so quote it: minute, hour, day, month and weekday,\n"
               "as in '30 2 * * mon-fri'; or @hourly, @daily, @weekly, @monthly or @yearly; or an\n"
               "interval, as in '@every 10m'. A time is skipped while the last run is under way.\n",
    .options = OPTIONS(&(const struct option_group){"The runs", run_specs}, &settings_sandbox,
                       &settings_mounts, &settings_served, &settings_served_network, &settings_secrets,
                       &settings_help, &settings_json, &settings_quiet),
    .least_operands = 3,
    .most_operands = ANY_OPERANDS,
    .command_operand = 3,
    .run = add_schedule,
};

static const struct command command_cron_ls = {
    .path = "kiln cron ls",
    .synonyms = SYNONYMS("list"),
    .summary = "List the schedules, and when each runs next",
    .options = OPTIONS(&settings_help, &settings_json),
    .run = list_schedules,
};

static const struct command command_cron_history = {
    .path = "kiln cron history",
    .synonyms = SYNONYMS("runs", "log", "logs"),
    .operands = "NAME",
    .summary = "List a schedule's latest runs, and how they ended",
    .details = "`kiln logs SANDBOX` prints a run's output.\n",
    .options = OPTIONS(&settings_help, &settings_json),
    .least_operands = 1,
    .most_operands = 1,
    .run = list_history,
};

static const struct command command_cron_run = {
    .path = "kiln cron run",
    .synonyms = SYNONYMS("trigger", "now", "start"),
    .operands = "NAME",
    .summary = "Start a run now, and print its number",
    .details = "This works on a paused schedule too, but not while a run is under way.\n",
    .options = OPTIONS(&settings_help, &settings_json),
    .least_operands = 1,
    .most_operands = 1,
    .run = run_now,
};

static const struct command command_cron_pause = {
    .path = "kiln cron pause",
    .synonyms = SYNONYMS("disable", "suspend", "stop"),
    .operands = "NAME",
    .summary = "Start no more runs or retries",
    .details = "A command that is running goes on; `kiln kill SANDBOX` ends it.\n",
    .options = OPTIONS(&settings_help, &settings_json),
    .least_operands = 1,
    .most_operands = 1,
    .run = pause_schedule,
};

static const struct command command_cron_resume = {
    .path = "kiln cron resume",
    .synonyms = SYNONYMS("enable", "unpause"),
    .operands = "NAME",
    .summary = "Go on with a paused schedule, from its next time",
    .options = OPTIONS(&settings_help, &settings_json, &settings_quiet),
    .least_operands = 1,
    .most_operands = 1,
    .run = resume_schedule,
};

static const struct command command_cron_rm = {
    .path = "kiln cron rm",
    .synonyms = SYNONYMS("remove", "delete"),
    .operands = "NAME...",
    .summary = "Remove schedules with their history, and end their runs",
    .least_operands = 1,
    .most_operands = ANY_OPERANDS,
    .run = remove_schedules,
};

const struct command command_cron = {
    .path = "kiln cron",
    .synonyms = SYNONYMS("schedule", "crontab"),
    .summary = "Run commands in fresh sandboxes, on a schedule",
    .details = "The server keeps the schedules, and runs them.\n"
               "\n"
               "Example:\n"
               "  kiln cron add report '30 2 * * mon-fri' --zone Europe/Berlin -- date\n"
               "  kiln cron run report\n"
               "  kiln cron history report\n",
    .subcommands = (const struct command *const[]){&command_cron_add, &command_cron_ls, &command_cron_history,
                                                   &command_cron_run, &command_cron_pause,
                                                   &command_cron_resume, &command_cron_rm, NULL},
};
