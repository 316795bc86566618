#include "host/api/cluster/relay.h"

#include "host/api/onward.h"
#include "host/api/state.h"
#include "host/http/encoding.h"
#include "host/http/stream.h"
#include "protocol/base/cleanup.h"

int relay_receive(struct call *call, struct error *err) {
    const char *text = http_header(call->exchange, RELAY_HEADER);
    json_t *note = call->routing.note = json_loads(OR_DEFAULT(text, "{}"), 0, NULL);
    call->routing.is_from_node = !text;
    if (!json_is_object(note)) return error_set(err, EINVAL, "the header " RELAY_HEADER " cannot be read");
    if (text) http_set_origin(call->exchange, text_at(note, "peer"), note_says(call, "tls"));
    return 0;
}

/* ---- Its head ---- */

static int append(struct buffer *buffer, const char *text) {
    return buffer_append(buffer, text, strlen(text));
}

static int write_target(struct buffer *target, const struct http_exchange *exchange) {
    const char *verbatim = http_verbatim_query(exchange), *mark = "?";
    int failed = append(target, http_path(exchange));
    if (verbatim) failed |= append(target, mark) < 0 || append(target, verbatim) < 0;
    for (const struct http_header *each = http_queries(exchange); !verbatim && each->name; each++, mark = "&")
        failed |= append(target, mark) < 0 || percent_encode(target, each->name) < 0 ||
                  append(target, "=") < 0 || percent_encode(target, each->value) < 0;
    return failed ? -1 : buffer_append(target, "", 1);
}

static char *write_note(const struct call *call, json_t *more) {
    const struct node *node = call->api->node;
    const json_t *given = call->routing.note;
    json_auto_t *note =
        json_pack("{sI sI ss sb}", "hops", number_at(given, "hops") + 1, "revision",
                  MAX(number_at(given, "revision"), node->mirror ? mirror_revision(node->mirror) : 0), "peer",
                  http_peer(call->exchange), "tls", http_is_encrypted(call->exchange));
    if (more) json_object_update_new(note, more);
    json_object_update_missing(note, call->routing.note);
    return json_dumps(note, JSON_COMPACT | JSON_ENSURE_ASCII);
}

static int make_head(struct onward_head *head, struct call *call, json_t *more, bool is_streamed) {
    if (!(head->note = write_note(call, more)) || write_target(&head->target, call->exchange) < 0)
        return ERROR_RESULT(call_fail(call, &NO_MEMORY));
    return headers_for_node(&head->headers, call, head->note, is_streamed);
}

int onward_head_make(struct onward_head *head, struct call *call, json_t *more) {
    return make_head(head, call, more, false);
}

void onward_head_free(struct onward_head *head) {
    headers_free(&head->headers);
    buffer_free(&head->target);
    free(head->note);
}

/* ---- The reply ---- */

struct relay {
    struct call *call;
    struct line line;
};

static struct line *line_of(const struct call *call) {
    return &((struct relay *)call->state)->line;
}

static void on_reply_head(void *data, int status, const struct http_header *given) {
    struct call *call = data;
    AUTO(headers_free) struct headers headers = {0};
    if (call_is_open(call) && headers_from_node(&headers, call, status, given) == 0)
        onward_begin_reply(call, status, headers.list);
}

/* A reply that has begun may have stopped within a message, so nothing can be added to it. */
static void on_reply_done(void *data, const struct error *failure) {
    struct call *call = data;
    struct error why;
    failure = line_end(line_of(call), failure, &why);
    if (call->has_begun) call->dialect = PLAIN;
    if (call->is_answered && call->exchange) http_abort(call->exchange);
    if (failure)
        call_fail(call, failure);
    else
        call_end(call);
}

static void on_switch(void *data, const struct http_header *given, struct stream *stream) {
    struct call *call = data;
    AUTO(headers_free) struct headers headers = {0};
    call->onward = NULL; /* the line stays, to be cut with its node */
    if (call_is_open(call) && headers_from_node(&headers, call, 101, given) == 0)
        call_switch(call, headers.list, stream);
    else
        stream_close(&stream);
}

/* ---- Starting ---- */

static void on_close(struct call *call) {
    line_cancel(line_of(call));
}

void relay_to(struct call *call, const char *peer, bool is_final) {
    static const struct call_events streaming = {ONWARD_EVENTS, .on_close = on_close};
    static const struct call_events waiting = {.on_drain = onward_resume_reply, .on_close = on_close};
    bool is_streamed = !call->body && !call->buffer.len;
    AUTO(onward_head_free) struct onward_head head = {0};
    AUTO_FREE char *text = call->body ? json_dumps(call->body, JSON_COMPACT) : NULL;
    if (call->body && !text) return call_fail(call, &NO_MEMORY);
    if (!call_attach(call, &waiting, sizeof(struct relay)) ||
        make_head(&head, call, json_pack("{sb}", "final", is_final), is_streamed) < 0)
        return;

    struct fetch_options options = onward_options(call);
    options.url = (const char *)head.target.memory;
    options.headers = head.headers.list;
    options.body = text ? bytes_of_text(text) : buffer_bytes(&call->buffer);
    options.streams_body &= is_streamed;
    options.on_head = on_reply_head;
    options.on_done = on_reply_done;
    options.on_switch = http_upgrade(call->exchange) ? on_switch : NULL;
    struct error err;
    if (line_open(line_of(call), call->api->node, peer, options, &call->onward, &err) < 0)
        return call_fail(call, &err);
    if (is_streamed) call_watch(call, &streaming);
}
