/* E2B's routes that write to a process's input. */
#include "host/api/body.h"
#include "host/api/e2b/selector.h"
#include "host/api/feeder.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/http/encoding.h"

#define SERVICE "/process.Process/"

static bool join(struct feeder *feeder, json_t *selector) {
    struct process *process = select_process(feeder->call, selector);
    return process && feeder_join(feeder, process);
}

static bool take_input(struct feeder *feeder, json_t *input) {
    const char *text = "";
    return read_object(feeder->call, input, FIELDS(TEXT("stdin", &text), TEXT("pty", &text))) &&
           require(feeder->call, base64_decode(&feeder->pending, text) == 0, "input in base64");
}

static void send_input(struct call *call) {
    static const struct call_events events = {.on_close = feeder_on_close, .on_free = feeder_on_free};
    json_t *selector = NULL, *input = NULL;
    struct feeder *feeder = feeder_attach(call, &events);
    if (feeder && READ_BODY(call, OBJECT("process", &selector), OBJECT("input", &input)) &&
        join(feeder, selector) && take_input(feeder, input))
        feeder_on_body_end(call);
}

static void close_input(struct call *call) {
    json_t *selector = NULL;
    struct process *process =
        READ_BODY(call, OBJECT("process", &selector)) ? select_process(call, selector) : NULL;
    if (!process) return;
    process_close_input(process);
    call_confirm(call);
}

static bool take_event(struct feeder *feeder, json_t *event) {
    struct call *call = feeder->call;
    json_t *start = NULL, *data = NULL, *selector = NULL, *input = NULL;
    if (!read_object(call, event, FIELDS(OBJECT("start", &start), OBJECT("data", &data)))) return false;
    if (start)
        return require(call, !feeder->has_joined, "only one start event") &&
               read_object(call, start, FIELDS(OBJECT("process", &selector))) && join(feeder, selector);
    return !data || (require(call, feeder->has_joined, "a start event, before any data,") &&
                     read_object(call, data, FIELDS(OBJECT("input", &input))) && take_input(feeder, input));
}

static size_t on_frames(struct call *call, struct bytes bytes) {
    struct feeder *feeder = call->state;
    struct bytes rest = bytes;
    while (feeder_flush(feeder)) {
        json_auto_t *event = body_next_frame(call, &rest);
        if (!event || !take_event(feeder, event)) break;
    }
    return bytes.len - rest.len;
}

static void on_last_frame(struct call *call) {
    if (require(call, call->buffer.len == 0, "the whole of the last frame")) feeder_on_body_end(call);
}

static void stream_input(struct call *call) {
    static const struct call_events events = {on_frames, on_last_frame, .on_close = feeder_on_close,
                                              .on_free = feeder_on_free};
    feeder_attach(call, &events);
}

const struct route e2b_input_routes[] = {
    {"POST", SERVICE "SendInput", send_input, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {"POST", SERVICE "CloseStdin", close_input, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {"POST", SERVICE "StreamInput", stream_input, .access = FOR_TOKEN, NEEDS_VM, FRAMES},
    {0},
};
