/* Fuzzes all that reads a client's bytes: connections, gzip, multipart forms and base64.
 *
 * An input is what one client sends. The same requests must come of it, however it is split and however
 * slowly their bodies are taken, and all that the server says must be HTTP. */
#include "host/http/connection.h"
#include "host/http/encoding.h"
#include "host/http/incoming.h"
#include "host/http/multipart.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <assert.h>
#include <poll.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct error err;

static struct reading {
    bool is_slow;
    struct buffer story; /* of the requests that arrived whole */
    struct http_exchange *exchange;
    struct buffer body;
    size_t replies;
} reading;

static void note(const char *text) {
    if (text) buffer_append(&reading.story, text, strlen(text) + 1);
}

static void note_form(const char *type, struct bytes body) {
    struct multipart *form = multipart_open(type, &err);
    while (form && body.len) {
        struct bytes piece = {body.data, reading.is_slow ? 1 : body.len};
        bytes_skip(&body, piece.len);
        for (struct multipart_event event; piece.len;) {
            if (multipart_next(form, &piece, &event, &err) < 0) return multipart_free(form);
            note(event.name);
            note(event.filename);
            buffer_append(&reading.story, event.bytes.data, event.bytes.len);
        }
    }
    multipart_free(form);
}

static size_t on_body(void *data, struct bytes bytes) {
    size_t len = reading.is_slow ? bytes.len - bytes.len / 2 : bytes.len;
    buffer_append(&reading.body, bytes.data, len);
    http_resume_body(data);
    return len;
}

static void on_body_end(void *data) {
    struct http_exchange *exchange = data;
    struct bytes body = buffer_bytes(&reading.body);
    note(http_method(exchange));
    note(http_path(exchange));
    note(http_query(exchange, "a"));
    for (const struct http_header *header = http_headers(exchange); header->name; header++) {
        note(header->name);
        note(header->value);
        base64_decode(&reading.story, header->value);
    }
    buffer_append(&reading.story, body.data, body.len);
    note_form(http_header(exchange, "Content-Type"), body);
    http_reply(exchange, 200, HTTP_HEADERS({"A", http_query(exchange, "a")}), (struct bytes){0});
    reading.replies++;
}

static void on_close(void *data) {
    assert(data == reading.exchange);
    reading.exchange = NULL;
    buffer_free(&reading.body);
}

static void on_request(struct http_exchange *exchange, void *data) {
    (void)data;
    static const struct http_events events = {on_body, on_body_end, .on_close = on_close};
    assert(!reading.exchange);
    reading.exchange = exchange;
    http_watch(exchange, &events, exchange);
}

static void settle(uv_loop_t *loop, int fd, struct buffer *heard) {
    struct pollfd events = {.fd = uv_backend_fd(loop), .events = POLLIN};
    for (bool is_busy = true; is_busy;) {
        bool is_alive = uv_run(loop, UV_RUN_NOWAIT);
        is_busy = buffer_read(heard, fd, 4096) > 0 ||
                  (is_alive && (uv_backend_timeout(loop) == 0 || poll(&events, 1, 0) > 0));
    }
}

/* A refusal comes last, and has no body if it answers HEAD. */
static size_t count_successes(struct buffer *heard) {
    size_t count = 0;
    for (int status = 0; heard->len && status < 400; count += status == 200) {
        AUTO(incoming_free) struct incoming reply;
        incoming_init(&reply, HTTP_RESPONSE, MIB);
        assert(incoming_parse(&reply, heard, &err) == 0 && reply.stage != INCOMING_HEAD);
        status = reply.parser.status_code;
    }
    return count;
}

static struct buffer serve(struct bytes input, bool is_slow) {
    reading = (struct reading){.is_slow = is_slow};
    struct connections connections = {
        .loop = uv_default_loop(),
        .options = {.max_connections = 1,
                    .max_head_bytes = KIB,
                    .idle_ms = 3600000,
                    .on_request = on_request},
    };
    list_init(&connections.all);
    list_init(&connections.spare);
    int ends[2];
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    connections_add(&connections, ends[1], &(struct address){0});

    AUTO(buffer_free) struct buffer heard = {0};
    for (size_t most = is_slow ? 1 + input.len / 8 : input.len; input.len;) {
        ssize_t len = send(ends[0], input.data, MIN(most, input.len), MSG_NOSIGNAL);
        assert(len > 0);
        bytes_skip(&input, len);
        settle(connections.loop, ends[0], &heard);
    }
    close(ends[0]);
    uv_run(connections.loop, UV_RUN_DEFAULT);
    assert(list_is_empty(&connections.all) && !reading.exchange);
    assert(count_successes(&heard) == reading.replies);
    return reading.story;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
    AUTO(buffer_free) struct buffer at_once = serve((struct bytes){data, len}, false);
    AUTO(buffer_free) struct buffer slowly = serve((struct bytes){data, len}, true);
    assert(at_once.len == slowly.len &&
           (!slowly.len || memcmp(at_once.memory, slowly.memory, slowly.len) == 0));
    return 0;
}
