/* Runs a command in a server's sandbox: one request follows its events, and a second brings its input. */
#include "host/cli/map/meter.h"
#include "host/cli/map/rental.h"
#include "host/cli/remote/events.h"
#include "host/cli/remote/job_body.h"
#include "host/cli/remote/network_body.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "host/http/encoding.h"
#include "host/store/refusals.h"

#define LAST_EVENTS_MS 10000 /* for the end of a job whose input has broken off */
#define MOST_SAID 20

struct command_stint {
    struct stint stint;
    struct kiln_job_options options; /* only the callbacks may be used */
    struct phrase job;
    size_t seen_bytes;
};

static struct command_stint *command_of(struct dealing *dealing) {
    return CONTAINER_OF(dealing, struct command_stint, stint.dealing);
}

/* ---- Its input ---- */

/* A job may end without reading, and then its events say so. Any other would wait for the rest for ever. */
static void on_fed(struct dealing *feed) {
    bool is_unwanted = feed->call.status == 404 || feed->call.status == 409;
    if (feed->call.failure.code && !is_unwanted)
        stint_set_deadline(CONTAINER_OF(feed, struct stint, aside), LAST_EVENTS_MS);
}

static void on_starved(struct stint *stint) {
    struct error err = stint->aside.call.failure;
    error_format_context(&err, "pass on the item");
    rental_lose(stint->rental, KILN_VM_LOST, &err);
}

/* ---- Its events ---- */

static void on_start(struct command_stint *command, const json_t *event) {
    static const struct dealing_events events = {.on_end = on_fed};
    struct stint *stint = &command->stint;
    struct berth *berth = stint->rental->berth;
    if (dealing_is_open(&stint->aside)) return;
    berth->item->last.job = count_at(json_object_get(event, "job"), "id");
    command->job = phrase_of_count(berth->item->last.job);
    stint->aside = (struct dealing){&events,
                                    {"POST",
                                     JOB "/input",
                                     {stint->rental->id, command->job.text},
                                     {{"close", "true"}},
                                     {{"Content-Type", "application/octet-stream"}},
                                     .streams_body = true},
                                    .payload = berth->input,
                                    .patience_ms = RENTAL_PATIENCE_MS};
    struct error err;
    if (dealing_start(&stint->aside, &err) < 0) rental_lose(stint->rental, KILN_FAILED, &err);
}

static void on_output(struct command_stint *command, const json_t *event) {
    AUTO(buffer_free) struct buffer output = {0};
    struct error err;
    if (base64_decode(&output, text_at(event, "data")) < 0) {
        error_format_errno(&err, "decode the command's output");
        rental_lose(command->stint.rental, KILN_FAILED, &err);
        return;
    }
    command->options.on_output(NULL, says(event, "type", "stderr") ? KILN_STDERR : KILN_STDOUT,
                               buffer_bytes(&output).data, output.len, command->options.data);
}

static void on_soft_timeout(struct command_stint *command, const json_t *event) {
    (void)event;
    command->options.on_soft_timeout(NULL, command->options.data);
}

/* Each is said once for the whole map, however many items meet it. */
static void on_refusal(struct command_stint *command, const json_t *event) {
    static json_t *said;
    const struct berth *berth = command->stint.rental->berth;
    const char *message = text_at(event, "message");
    json_t **refused = &berth->item->last.outcome.refused;
    if (!*refused) *refused = json_array();
    if (json_array_size(*refused) < REFUSALS_KEPT)
        json_array_append_new(*refused, json_pack("{ss}", "error", message));

    if (!said) said = json_object();
    if (berth->site->task->settings->quiet || json_object_size(said) == MOST_SAID ||
        json_object_get(said, message) || json_object_set_new(said, message, json_null()) < 0)
        return;
    meter_clear();
    say("%s", message);
}

/* The map cancels no job, and lets no term run out: so both mean that the sandbox was taken from it. */
static void on_end(struct command_stint *command, const json_t *event) {
    struct outcome outcome = {0};
    outcome_of_value(&outcome, json_object_get(event, "result"));
    enum kiln_reason reason = outcome.result.reason;
    if (reason == KILN_CANCELLED)
        error_format(&outcome.error, ECANCELED, "the command was killed on the server");
    if (reason == KILN_LIFETIME) error_format(&outcome.error, ETIME, "the sandbox was not renewed in time");
    if (reason == KILN_CANCELLED || reason == KILN_LIFETIME || reason == KILN_VM_LOST)
        rental_lose(command->stint.rental, KILN_VM_LOST, &outcome.error);
    else
        stint_finish(&command->stint, outcome.result, outcome.error.message[0] ? &outcome.error : NULL);
}

static void on_error(struct command_stint *command, const json_t *event) {
    struct error err;
    error_format(&err, EIO, "%s", text_at(event, "message"));
    rental_lose(command->stint.rental, KILN_VM_LOST, &err);
}

/* Other types, such as keepalive, are passed over. */
static const struct {
    const char *type;
    void (*handle)(struct command_stint *command, const json_t *event);
} handlers[] = {
    {"stdout", on_output},   {"stderr", on_output}, {"start", on_start}, {"soft_timeout", on_soft_timeout},
    {"refusal", on_refusal}, {"end", on_end},       {"error", on_error},
};

static bool take_event(struct dealing *dealing, const json_t *event) {
    struct command_stint *command = command_of(dealing);
    for (size_t i = 0; i < COUNT_OF(handlers) && !command->stint.is_over; i++)
        if (says(event, "type", handlers[i].type)) handlers[i].handle(command, event);
    return !command->stint.is_over;
}

static void on_progress(struct dealing *dealing) {
    dealing_take_lines(dealing, &command_of(dealing)->seen_bytes, take_event);
}

static void on_stream_end(struct dealing *dealing) {
    stint_blame(&command_of(dealing)->stint);
}

static void on_done(struct stint *stint, const struct kiln_result *result) {
    const struct kiln_job_options *options = &command_of(&stint->dealing)->options;
    options->on_done(NULL, result, options->data);
}

int stint_command(struct berth *berth, const struct kiln_job_options *options, kiln_error *cause) {
    static const struct stint_kind kind = {
        sizeof(struct command_stint), {on_stream_end, .on_progress = on_progress}, on_starved, on_done};
    struct command_stint *command = stint_open(berth, &kind, cause);
    if (!command) return -1;
    struct stint *stint = &command->stint;
    struct body *body = &stint->dealing.body;
    command->options = *options;
    stint->dealing.request = (struct request){"POST", SANDBOX "/jobs", {stint->rental->id}, .body = body};
    job_body_describe(body, &berth->item->settings, options->argv);
    body_flag(body, "follow", true);
    body_flag(body, "input", true);
    struct error err;
    if (network_body_leases(body, berth->site->task->settings, &err) < 0)
        stint_fail(stint, KILN_FAILED, &err);
    else
        stint_start(stint);
    return 0;
}
