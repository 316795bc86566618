#include "host/cli/remote/ask.h"

#include "host/cli/say.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <inttypes.h>
#include <sys/random.h>

#define DEFAULT_WAIT_MS 60000
#define LEAST_RETRY_MS 250

static const struct option_spec admission_specs[] = {
    {"lifetime", "TIME", "end it this long from now; 0 for the longest allowed",
     NUMBER(sandbox.lifetime_ms, quantity_ms, 0)},
    {"wait", "TIME", "keep asking a full server for this long (default: 1m)",
     NUMBER(remote.wait_ms, quantity_ms, 0)},
    {0},
};

const struct option_group settings_admission = {"Its time", admission_specs};

int ask(const struct request *request, json_t **reply, struct error *err) {
    AUTO(call_close) struct call call = {0};
    return call_start(&call, request, err) < 0 ? -1 : call_finish_json(&call, reply, err);
}

int ask_for_room(const struct settings *settings, struct request request, json_t **reply, struct error *err) {
    uint64_t random[2];
    if (getrandom(random, sizeof random, 0) < 0) return error_errno(err, "get random bytes");
    char key[2 * sizeof random + 1];
    snprintf(key, sizeof key, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    request.headers[0] = (struct http_header){"Idempotency-Key", key};

    uint64_t wait_ms = settings_has(settings, "wait") ? settings->remote.wait_ms : DEFAULT_WAIT_MS;
    uint64_t deadline_ms = monotonic_ms() + wait_ms;
    for (bool is_first = true;; is_first = false) {
        AUTO(call_close) struct call call = {0};
        if (call_start(&call, &request, err) < 0) return -1;
        if (call_finish_json(&call, reply, err) == 0) return 0;

        uint64_t pause_ms = MAX(call.retry_after_ms, LEAST_RETRY_MS);
        if (err->code != EAGAIN || monotonic_ms() + pause_ms > deadline_ms) return -1;
        if (is_first && !settings->quiet) say("waiting for room: %s", err->message);
        uv_sleep((unsigned)pause_ms);
    }
}

void ask_for_lifetime(const struct settings *settings, struct body *body) {
    if (settings_has(settings, "lifetime"))
        body_value(body, "lifetime_ms", value_of_count(settings->sandbox.lifetime_ms));
}

int ask_for_sandbox(const char *id, json_t **sandbox, struct error *err) {
    return ask(&(struct request){"GET", SANDBOX, .values = {id}}, sandbox, err);
}

int ask_for_sandboxes(json_t **sandboxes, struct error *err) {
    return ask(&(struct request){"GET", .path = SANDBOXES}, sandboxes, err);
}

int ask_for_jobs(const char *id, json_t **jobs, struct error *err) {
    return ask(&(struct request){"GET", SANDBOX "/jobs", .values = {id}}, jobs, err);
}

int ask_to_set_lifetime(const char *id, uint64_t lifetime_ms, json_t **sandbox, struct error *err) {
    AUTO(body_free) struct body body = {0};
    body_value(&body, "lifetime_ms", value_of_count(lifetime_ms));
    return ask(&(struct request){"POST", SANDBOX "/lifetime", {id}, .body = &body}, sandbox, err);
}

int ask_to_delete_each(const char *path, char **names) {
    struct error err = {0};
    int status = 0;
    for (; *names && err.code != ECONNREFUSED; names++)
        if (ask(&(struct request){"DELETE", path, .values = {*names}}, NULL, &err) < 0)
            status = say_failure(&err);
    return status;
}
