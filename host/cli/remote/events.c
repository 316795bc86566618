#include "host/cli/remote/events.h"

#include "host/cli/relay.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/disk/members.h"
#include "host/http/encoding.h"
#include "protocol/base/cleanup.h"

#define MAX_STATUS 255

static enum kiln_reason reason_named(const char *name) {
    enum kiln_reason reason = KILN_EXITED;
    while (reason < KILN_FAILED && strcmp(kiln_reason_name(reason), name) != 0) reason++;
    return reason;
}

void outcome_of_value(struct outcome *outcome, const json_t *result) {
    uint64_t exit_code = count_at(result, "exit_code");
    bool has_status = json_is_integer(json_object_get(result, "exit_code")) && exit_code <= MAX_STATUS;
    outcome->result = (struct kiln_result){
        .reason = reason_named(text_at(result, "reason")),
        .exit_code = has_status ? (int)exit_code : STATUS_FAILED,
        .signal = (int)count_at(result, "signal"),
        .soft_timeout = flag_at(result, "soft_timeout"),
        .wall_ms = count_at(result, "wall_ms"),
        .cpu_ms = count_at(result, "cpu_ms"),
        .peak_memory_bytes = count_at(result, "peak_memory_bytes"),
        .read_bytes = count_at(result, "read_bytes"),
        .written_bytes = count_at(result, "written_bytes"),
        .oom_kills = count_at(result, "oom_kills"),
        .dropped_bytes = count_at(result, "dropped_bytes"),
    };
    error_format(&outcome->error, EIO, "%s", text_at(result, "error"));
    error_format_remedy(&outcome->error, "%s", text_at(result, "remedy"));
}

typedef int event_handler(struct events *events, const json_t *event, struct error *err);

static int on_start(struct events *events, const json_t *event, struct error *err) {
    (void)err;
    events->job = phrase_of_count(count_at(json_object_get(event, "job"), "id"));
    return 1;
}

static int on_output(struct events *events, const json_t *event, struct error *err) {
    (void)events;
    AUTO(buffer_free) struct buffer output = {0};
    if (base64_decode(&output, text_at(event, "data")) < 0)
        return error_errno(err, "decode the job's output");
    relay_output(says(event, "type", "stderr") ? KILN_STDERR : KILN_STDOUT, buffer_bytes(&output));
    return 1;
}

static int on_dropped(struct events *events, const json_t *event, struct error *err) {
    (void)err;
    if (!events->is_quiet)
        say("warning: %s of output are left out here", phrase_of_bytes(count_at(event, "bytes")).text);
    return 1;
}

static int on_soft_timeout(struct events *events, const json_t *event, struct error *err) {
    (void)err;
    if (!events->is_quiet) say("warning: %s", text_at(event, "message"));
    return 1;
}

static int on_refusal(struct events *events, const json_t *event, struct error *err) {
    (void)err;
    if (!events->is_quiet) say("%s", text_at(event, "message"));
    return 1;
}

static int on_end(struct events *events, const json_t *event, struct error *err) {
    (void)err;
    outcome_of_value(&events->outcome, json_object_get(event, "result"));
    events->has_result = true;
    return 0;
}

static int on_error(struct events *events, const json_t *event, struct error *err) {
    (void)events;
    return error_set(err, EIO, "%s", text_at(event, "message"));
}

/* Other types, such as keepalive, are passed over. */
static const struct {
    const char *type;
    event_handler *handle;
} handlers[] = {
    {"stdout", on_output},
    {"stderr", on_output},
    {"start", on_start},
    {"dropped", on_dropped},
    {"soft_timeout", on_soft_timeout},
    {"refusal", on_refusal},
    {"end", on_end},
    {"error", on_error},
};

int events_take(struct events *events, struct error *err) {
    json_auto_t *event = NULL;
    int got = call_take_line(&events->call, &event, err);
    if (got <= 0) return got;
    for (size_t i = 0; i < COUNT_OF(handlers); i++)
        if (says(event, "type", handlers[i].type)) return handlers[i].handle(events, event, err);
    return 1;
}
