#include "host/cluster/etcd.h"

#include "host/disk/members.h"
#include "host/http/client.h"
#include "host/http/tls.h"
#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"

#define MAX_URLS 16
#define MAX_MESSAGE_BYTES (256 * MIB)

struct etcd_call {
    struct etcd *etcd;
    const char *method;
    char *request;
    struct etcd_events events;
    void *data;

    size_t server, tries;
    struct fetch *fetch;
    struct alarm *deadline;
    struct error failure; /* for the deadline to report */
    int status;
    struct buffer received;
    bool has_streamed;
};

int64_t etcd_number(const json_t *object, const char *name) {
    return strtoll(text_at(object, name), NULL, 10);
}

int etcd_open(struct etcd *etcd, uv_loop_t *loop, const struct etcd_options *options, uint64_t patience_ms,
              struct error *err) {
    *etcd = (struct etcd){loop, patience_ms, .urls = json_array()};
    AUTO_FREE char *list = strdup(options->urls);
    for (char *rest = list, *url; (url = strsep(&rest, ", "));) {
        size_t len = strlen(url);
        if (!len) continue;
        if (!text_starts_with(url, "http://") && !text_starts_with(url, "https://")) {
            error_format(err, EINVAL, "'%.100s' is not the URL of an etcd server", url);
            return error_remedy(err, "write it as in http://10.0.0.1:2379, with commas between several");
        }
        json_array_append_new(etcd->urls, json_stringn(url, len - (url[len - 1] == '/')));
    }
    if (json_array_size(etcd->urls) == 0 || json_array_size(etcd->urls) > MAX_URLS)
        return error_set(err, EINVAL, "--etcd needs from 1 to %d URLs", MAX_URLS);
    return tls_make_client(options->authority, options->certificate, options->key, &etcd->tls, err);
}

void etcd_close(struct etcd *etcd) {
    json_decref(TAKE(etcd->urls));
    SSL_CTX_free(TAKE(etcd->tls));
}

void etcd_cancel(struct etcd_call **owned) {
    AUTO_FREE struct etcd_call *call = TAKE(*owned);
    if (!call) return;
    if (call->fetch) fetch_cancel(call->fetch);
    alarm_close(&call->deadline);
    buffer_free(&call->received);
    free(call->request);
}

static void conclude(struct etcd_call *call, json_t *reply, const struct error *failure) {
    struct etcd_events events = call->events;
    void *data = call->data;
    etcd_cancel(&call);
    events.on_done(data, reply, failure);
}

static const char *url_of(const struct etcd_call *call) {
    return json_string_value(json_array_get(call->etcd->urls, call->server));
}

/* ---- One server's answer ---- */

static void attempt(struct etcd_call *call);

static void give_up_on_server(struct etcd_call *call, struct error why) {
    struct etcd *etcd = call->etcd;
    size_t count = json_array_size(etcd->urls);
    error_format_context(&why, "etcd at %s", url_of(call));
    if (etcd->current == call->server) etcd->current = (call->server + 1) % count;
    call->server = (call->server + 1) % count;
    if (++call->tries < count && !call->has_streamed)
        attempt(call);
    else
        conclude(call, NULL, &why);
}

static void on_deadline(void *data) {
    struct etcd_call *call = data;
    if (call->fetch) fetch_cancel(TAKE(call->fetch));
    give_up_on_server(call, call->failure);
}

static void on_head(void *data, int status, const struct http_header *headers) {
    (void)headers;
    ((struct etcd_call *)data)->status = status;
}

static json_t *parse(struct bytes text) {
    return json_loadb((const char *)text.data, text.len, 0, NULL);
}

/* A streaming method wraps each message. */
static json_t *result_of(json_t *message) {
    return json_object_get(message, "error") ? NULL : json_object_get(message, "result") ?: message;
}

static size_t on_body(void *data, struct bytes bytes) {
    struct etcd_call *call = data;
    struct buffer *received = &call->received;
    size_t seen = received->len;
    if (seen > MAX_MESSAGE_BYTES || buffer_append(received, bytes.data, bytes.len) < 0) {
        call->failure = NO_MEMORY;
        alarm_set(call->deadline, 0);
        return 0;
    }
    for (const uint8_t *end; call->events.on_message && call->status == 200; seen = 0) {
        struct bytes all = buffer_bytes(received);
        if (!all.data || !(end = memchr(all.data + seen, '\n', all.len - seen))) break;
        json_auto_t *message = parse((struct bytes){all.data, (size_t)(end - all.data)});
        if (!result_of(message)) break; /* the stream ends with its reason */
        buffer_consume(received, (size_t)(end - all.data) + 1);
        call->has_streamed = true;
        alarm_stop(call->deadline);
        call->events.on_message(call->data, result_of(message));
    }
    return bytes.len;
}

static void on_done(void *data, const struct error *failure) {
    struct etcd_call *call = data;
    call->fetch = NULL;
    json_auto_t *message = parse(buffer_bytes(&call->received));
    if (!failure && call->status == 200 && !call->events.on_message && result_of(message))
        return conclude(call, result_of(message), NULL);
    struct error why;
    const char *words = text_at(message, "message")[0]
                            ? text_at(message, "message")
                            : text_at(json_object_get(message, "error"), "message");
    error_format(&why, EPROTO, "it answered %d: %.200s", call->status, words[0] ? words : "not as etcd does");
    give_up_on_server(call, failure ? *failure : why);
}

/* A server that is cut off from the others would keep a stream open, and silent. */
static void attempt(struct etcd_call *call) {
    char url[1024];
    snprintf(url, sizeof url, "%s/v3/%s", url_of(call), call->method);
    const struct fetch_options options = {
        "POST",
        url,
        .tls = call->etcd->tls,
        .headers = HTTP_HEADERS({"Content-Type", "application/json"}, {"Grpc-Metadata-hasleader", "true"}),
        .body = {(const uint8_t *)call->request, strlen(call->request)},
        .on_head = on_head,
        .on_body = on_body,
        .on_done = on_done,
        .data = call,
    };
    buffer_free(&call->received);
    call->failure = (struct error){ETIMEDOUT, "it did not answer in time", ""};
    bool has_started = fetch_start(call->etcd->loop, &options, &call->fetch, &call->failure) == 0;
    alarm_set(call->deadline, has_started ? call->etcd->patience_ms : 0);
}

struct etcd_call *etcd_call(struct etcd *etcd, const char *method, json_t *request, struct etcd_events events,
                            void *data) {
    json_auto_t *owned = request;
    struct etcd_call *call = malloc(sizeof *call);
    if (!call) return NULL;
    *call = (struct etcd_call){etcd,
                               method,
                               json_dumps(owned, JSON_COMPACT),
                               events,
                               data,
                               etcd->current,
                               .deadline = alarm_open(etcd->loop, on_deadline, call)};
    if (call->request && call->deadline)
        attempt(call);
    else
        etcd_cancel(&call);
    return call;
}
