#include "host/cli/remote/call.h"

#include "host/cli/await.h"
#include "host/cli/whereabouts.h"
#include "host/disk/members.h"
#include "host/http/encoding.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <signal.h>
#include <strings.h>

#define APPEAR_MS 500          /* for the server of `kiln serve & kiln create` to take its lock */
#define WINDOW_BYTES (8 * MIB) /* of a stream; a line may have half of it */
#define MAX_REPLY_BYTES (256 * MIB)
#define MAX_RETRY_AFTER_S 3600

static struct whereabouts server;

static int find_server(struct error *err) {
    if (server.url[0]) return 0;
    signal(SIGPIPE, SIG_IGN); /* a server that has gone is an error to report */
    return whereabouts_find(&server, APPEAR_MS, err);
}

void call_find_server_again(void) {
    struct whereabouts now = {0};
    struct error ignored;
    if (whereabouts_find(&now, 0, &ignored) == 0) server = now;
}

/* ---- The reply ---- */

static bool is_success(const struct call *call) {
    return call->status / 100 == 2;
}

static void on_head(void *data, int status, const struct http_header *headers) {
    struct call *call = data;
    call->status = status;
    for (; headers->name; headers++) {
        if (strcasecmp(headers->name, "Retry-After") == 0)
            call->retry_after_ms = 1000 * MIN(strtoull(headers->value, NULL, 10), MAX_RETRY_AFTER_S);
        if (strcasecmp(headers->name, "Kiln-Unreachable") == 0)
            snprintf(call->unreachable, sizeof call->unreachable, "%s", headers->value);
        if (strcasecmp(headers->name, "X-Next-Token") == 0)
            snprintf(call->next_token, sizeof call->next_token, "%s", headers->value);
    }
}

static size_t on_body(void *data, struct bytes bytes) {
    struct call *call = data;
    call->is_held = call->streams_reply && is_success(call) && call->received.len >= WINDOW_BYTES;
    if (call->is_held) return 0;
    if (call->received.len > MAX_REPLY_BYTES)
        error_format(&call->failure, EMSGSIZE, "the server's reply is over %llu MiB", MAX_REPLY_BYTES / MIB);
    else if (buffer_append(&call->received, bytes.data, bytes.len) < 0)
        call->failure = NO_MEMORY;
    if (call->on_receive && (is_success(call) || call->failure.code)) call->on_receive(call->data);
    return call->failure.code ? 0 : bytes.len;
}

static void on_drain(void *data) {
    struct call *call = data;
    if (call->on_change) call->on_change(call->data);
}

static json_t *parse(struct bytes text) {
    return json_loadb((const char *)text.data, text.len, JSON_ALLOW_NUL, NULL);
}

static int refuse_stranger(const struct call *call, struct error *err) {
    error_format(err, EPROTO, "%s gave a reply (status %d) that is not kiln's", server.url, call->status);
    return error_remedy(err, "check that this is the address of `kiln serve`");
}

static void take_refusal(struct call *call) {
    json_auto_t *refusal = parse(buffer_bytes(&call->received));
    const char *message = text_at(refusal, "message");
    bool is_full = call->status == 429 || call->status == 503;
    int code = call->status == 404 ? ENOENT : call->status == 409 ? EBUSY : is_full ? EAGAIN : EINVAL;
    if (message[0])
        error_format(&call->failure, code, "%s", message);
    else if (is_full)
        error_format(&call->failure, code, "the server is too busy (status %d)", call->status);
    else
        (void)refuse_stranger(call, &call->failure);
    buffer_free(&call->received);
}

static void take_failure(struct call *call, const struct error *failure) {
    call->failure = *failure;
    if (failure->code == ECONNREFUSED) {
        error_format(&call->failure, ECONNREFUSED, "no server is running at %s", server.url);
        error_format_remedy(&call->failure, "start one with `kiln serve &`");
    } else {
        error_format_context(&call->failure, "the server at %s", server.url);
    }
}

static void on_done(void *data, const struct error *failure) {
    struct call *call = data;
    call->fetch = NULL;
    if (call->status && !is_success(call))
        take_refusal(call);
    else if (failure)
        take_failure(call, failure);
    on_drain(call);
}

/* ---- The request ---- */

static int append(struct buffer *url, const char *text) {
    return buffer_append(url, text, strlen(text));
}

static int format_url(struct buffer *url, const struct request *request, struct error *err) {
    int failed = append(url, server.url);
    const char *rest = request->path, *const *value = request->values;
    for (const char *gap; (gap = strstr(rest, "{}")); rest = gap + 2, value++) {
        /* That would be another route. */
        if (!*value || !**value) return error_set(err, EINVAL, "an empty argument is not an id or a name");
        failed |= buffer_append(url, rest, (size_t)(gap - rest));
        failed |= percent_encode(url, *value);
    }
    failed |= append(url, rest);

    const char *separator = "?";
    for (size_t i = 0; i < COUNT_OF(request->query); i++) {
        const struct http_header *parameter = &request->query[i];
        if (!parameter->value) continue;
        failed |= append(url, separator) || append(url, parameter->name) || append(url, "=") ||
                  percent_encode(url, parameter->value);
        separator = "&";
    }
    return failed || buffer_append(url, "", 1) < 0 ? error_no_memory(err) : 0;
}

static int send_request(struct call *call, const struct request *request, const char *url, const char *body,
                        struct error *err) {
    struct http_header headers[COUNT_OF(request->headers) + 3] = {{"X-API-Key", server.key}};
    size_t count = 1;
    if (body) headers[count++] = (struct http_header){"Content-Type", "application/json"};
    for (size_t i = 0; i < COUNT_OF(request->headers); i++)
        if (request->headers[i].value) headers[count++] = request->headers[i];

    const struct fetch_options options = {
        .method = request->method,
        .url = url,
        .authority = server.certificate[0] ? server.certificate : NULL,
        .headers = headers,
        .body = {(const uint8_t *)body, body ? strlen(body) : 0},
        .streams_body = request->streams_body,
        .on_head = on_head,
        .on_body = on_body,
        .on_drain = on_drain,
        .on_done = on_done,
        .data = call,
    };
    uv_loop_t *loop = uv_default_loop();
    return loop ? fetch_start(loop, &options, &call->fetch, err) : error_errno(err, "make an event loop");
}

int call_start(struct call *call, const struct request *request, struct error *err) {
    call_close(call);
    AUTO_FREE char *body = request->body ? body_format(request->body, err) : NULL;
    AUTO(buffer_free) struct buffer url = {0};
    if ((request->body && !body) || find_server(err) < 0 || format_url(&url, request, err) < 0) return -1;
    call->streams_reply = request->streams_reply;
    call->deadline_ms = request->limit_ms ? monotonic_ms() + request->limit_ms : NO_DEADLINE;
    return send_request(call, request, (const char *)buffer_bytes(&url).data, body, err);
}

void call_close(struct call *call) {
    if (call->fetch) fetch_cancel(call->fetch);
    buffer_free(&call->received);
    *call = (struct call){0};
}

void call_write(struct call *call, struct bytes bytes) {
    if (call->fetch && bytes.len > 0) fetch_write(call->fetch, bytes);
}

void call_end_body(struct call *call) {
    if (call->fetch) fetch_end_body(call->fetch);
}

size_t call_backlog(const struct call *call) {
    return call->fetch ? fetch_backlog(call->fetch) : 0;
}

/* ---- Waiting ---- */

static bool is_done(const void *data) {
    const struct call *call = data;
    return !call->fetch || call->failure.code;
}

static int wait_for(bool (*condition)(const void *call), struct call *call, struct error *err) {
    if (condition(call) || await(condition, call, call->deadline_ms)) return 0;
    return error_set(err, ETIMEDOUT, "the server at %s does not answer", server.url);
}

int call_finish(struct call *call, struct error *err) {
    if (wait_for(is_done, call, err) < 0) return -1;
    if (!call->failure.code) return 0;
    *err = call->failure;
    return -1;
}

int call_finish_json(struct call *call, json_t **reply, struct error *err) {
    if (call_finish(call, err) < 0) return -1;
    if (!reply) return 0;
    *reply = parse(buffer_bytes(&call->received));
    return *reply ? 0 : refuse_stranger(call, err);
}

void call_make_room(struct call *call) {
    if (!call->is_held || !call->fetch || call->received.len > WINDOW_BYTES / 2) return;
    call->is_held = false;
    fetch_resume(call->fetch);
}

/* With its newline; 0 if no line is whole. */
static size_t line_length(const struct call *call) {
    struct bytes bytes = buffer_bytes(&call->received);
    const uint8_t *end = is_success(call) && bytes.len ? memchr(bytes.data, '\n', bytes.len) : NULL;
    return end ? (size_t)(end - bytes.data) + 1 : 0;
}

static bool has_line(const void *data) {
    const struct call *call = data;
    return is_done(call) || call->is_held || line_length(call) > 0;
}

bool call_has_line(const struct call *call) {
    return has_line(call);
}

int call_take_line(struct call *call, json_t **line, struct error *err) {
    if (wait_for(has_line, call, err) < 0) return -1;
    size_t len = line_length(call);
    if (len == 0) return call->is_held ? refuse_stranger(call, err) : call_finish(call, err);
    *line = parse((struct bytes){buffer_bytes(&call->received).data, len});
    buffer_consume(&call->received, len);
    call_make_room(call);
    return *line ? 1 : refuse_stranger(call, err);
}
