/* `kiln logs`: prints a job's output, and says how it ended. */
#include "host/cli/await.h"
#include "host/cli/ending.h"
#include "host/cli/relay.h"
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/events.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

static int choose_job(char **operands, uint64_t *job, struct error *err) {
    if (operands[1])
        return quantity_count(operands[1], job, err) < 0 ? error_wrap(err, "the job's number") : 0;
    json_auto_t *jobs = NULL;
    if (ask_for_jobs(operands[0], &jobs, err) < 0) return -1;
    if (json_array_size(jobs) == 0) return error_set(err, ENOENT, "%s has run no job yet", operands[0]);
    *job = count_at(json_array_get(jobs, json_array_size(jobs) - 1), "id");
    return 0;
}

static int print_events(struct call *call) {
    struct error err;
    while (!ferror(stdout)) {
        json_auto_t *event = NULL;
        int got = call_take_line(call, &event, &err);
        if (got <= 0) return got < 0 ? say_failure(&err) : 0;
        if (!says(event, "type", "keepalive")) show_json(event);
        if (says(event, "type", "error")) break;
    }
    return STATUS_FAILED;
}

static void say_how_it_ended(const struct events *events) {
    const struct kiln_result *result = &events->outcome.result;
    if (!events->has_result) {
        say("job %s has not ended; --follow waits for that", events->job.text);
        return;
    }
    say("job %s ended with status %d (%s) after %s", events->job.text, result->exit_code,
        kiln_reason_name(result->reason), phrase_of_ms(result->wall_ms).text);
    if (events->outcome.error.message[0]) say_error(&events->outcome.error);
}

static bool can_go_on(const void *events) {
    return relay_has_failed() || (!relay_is_full() && call_has_line(&((const struct events *)events)->call));
}

static int print_output(struct events *events) {
    struct error err;
    if (relay_open(&err) < 0) return say_failure(&err);
    int got = 1;
    while (got > 0 && await(can_go_on, events, NO_DEADLINE) && !relay_has_failed())
        got = events_take(events, &err);

    struct outcome outcome = {0};
    if (got < 0) outcome_fail(&outcome, KILN_FAILED, STATUS_FAILED, &err);
    if (got == 0 && !events->is_quiet) say_how_it_ended(events);
    ending_finish(&outcome, &(struct report){0}, NO_DEADLINE);
    return outcome.result.exit_code;
}

static int run_logs(struct settings *settings, char **operands) {
    struct error err;
    uint64_t job;
    if (choose_job(operands, &job, &err) < 0) return say_failure(&err);
    struct phrase number = phrase_of_count(job);
    const struct request request = {"GET",
                                    JOB "/output",
                                    {operands[0], number.text},
                                    {{"follow", settings->remote.follow ? "true" : NULL}},
                                    .streams_reply = true};
    struct events events = {.is_quiet = settings->quiet};
    if (call_start(&events.call, &request, &err) < 0) return say_failure(&err);
    int status = settings->json ? print_events(&events.call) : print_output(&events);
    call_close(&events.call);
    return status;
}

const struct command command_logs = {
    .path = "kiln logs",
    .operands = "ID [JOB]",
    .summary = "Print a job's output, and say how it ended",
    .details = "JOB is a number from `kiln ls ID`, by default the latest. The job may have\n"
               "finished, and its sandbox too. The exit status does not depend on the job's.\n",
    .options =
        OPTIONS(GROUP("The job", {"follow", NULL, "go on until it ends", FLAG(remote.follow), .letter = 'f'}),
                &settings_help, &settings_json, &settings_quiet),
    .least_operands = 1,
    .most_operands = 2,
    .run = run_logs,
};
