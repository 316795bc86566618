/* `kiln exec`: runs a command in a sandbox of the server's. */
#include "host/cli/inlet.h"
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/events.h"
#include "host/cli/remote/job_body.h"
#include "host/cli/remote/network_body.h"
#include "host/cli/remote/tether.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

static int start_detached(const struct settings *settings, const struct request *request) {
    struct error err;
    json_auto_t *job = NULL;
    if (ask(request, &job, &err) < 0) return say_failure(&err);
    if (settings->json)
        show_json(job);
    else
        show_line(phrase_of_count(count_at(job, "id")).text);

    /* A job that never had a process could not be started. */
    const json_t *result = json_object_get(job, "result");
    if (!json_is_object(result) || count_at(job, "pid")) return 0;
    struct outcome outcome = {0};
    outcome_of_value(&outcome, result);
    if (outcome.error.message[0]) say_error(&outcome.error);
    return outcome.result.exit_code;
}

static int check_choices(struct settings *settings, struct error *err) {
    if (settings->remote.detach && settings->report) {
        error_format(err, EINVAL, "--report needs the command's end, which --detach does not wait for");
        return error_remedy(err, "`kiln ls --json ID` gives a job's result");
    }
    if (!settings->remote.detach && settings->json) {
        error_format(err, EINVAL, "--json would mix with the command's output");
        return error_remedy(err, "add --detach, or use --report FILE");
    }
    return settings_complete(settings, err);
}

static int run_exec(struct settings *settings, char **operands) {
    struct error err;
    if (check_choices(settings, &err) < 0) return say_failure(&err);

    AUTO(body_free) struct body body = {0};
    job_body_describe(&body, settings, (const char *const *)operands + 1);
    if (network_body_leases(&body, settings, &err) < 0) return say_failure(&err);
    const struct request request = {"POST", SANDBOX "/jobs", {operands[0]}, .body = &body};
    if (settings->remote.detach) return start_detached(settings, &request);
    body_flag(&body, "follow", true);
    body_flag(&body, "input", !inlet_is_null());
    return tether_run(settings, TETHER_COMMAND, operands[0], request);
}

const struct command command_exec = {
    .path = "kiln exec",
    .operands = "ID [--] CMD [ARG...]",
    .summary = "Run a command in a sandbox",
    .details = "Options may also follow the ID. Exit statuses are those of `kiln run`. A signal is\n"
               "passed on to the command; a second one, or the end of the grace, kills it.\n"
               "\n"
               "Example:\n"
               "  job=$(kiln exec $id --detach --timeout 1h -- make test)\n"
               "  kiln logs --follow $id $job\n",
    .options =
        OPTIONS(&settings_job, &settings_leases,
                GROUP(NULL, {"detach", NULL, "leave it running, with no stdin, and print its job's number",
                             FLAG(remote.detach), .letter = 'd'}),
                &settings_limits,
                GROUP(NULL, {"grace", "TIME", "how long it may go on after a signal (default: 3s)",
                             NUMBER(sandbox.grace_ms, quantity_ms, 1)}),
                &settings_help, &settings_reporting, &settings_quiet, &settings_json),
    .least_operands = 2,
    .most_operands = ANY_OPERANDS,
    .command_operand = 2,
    .run = run_exec,
};
