/* Gives the SDK fixed answers to a create and a command, which shows the SDK's own time. It prints its URL,
 * and serves until its input ends. */
#include "host/http/server.h"
#include "host/loop/handles.h"
#include "protocol/base/text.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CREATED                                                                                      \
    "{\"sandboxID\":\"empty\",\"templateID\":\"base\",\"clientID\":\"c\",\"envdVersion\":\"0.6.4\"," \
    "\"envdAccessToken\":\"t\"}"

static struct bytes bytes_of(const char *text) {
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

static void write_frame(struct http_exchange *exchange, bool is_last, const char *json) {
    const uint8_t head[] = {is_last ? 2 : 0, 0, 0, 0, strlen(json)};
    http_write(exchange, (struct bytes){head, sizeof head});
    http_write(exchange, bytes_of(json));
}

static void on_body_end(void *data) {
    struct http_exchange *exchange = data;
    if (strcmp(http_method(exchange), "DELETE") == 0) return http_reply(exchange, 204, NULL, bytes_of(""));
    if (!text_starts_with(http_path(exchange), "/process."))
        return http_reply(exchange, 201, HTTP_HEADERS({"Content-Type", "application/json"}),
                          bytes_of(CREATED));
    http_begin(exchange, 200, HTTP_HEADERS({"Content-Type", "application/connect+json"}));
    write_frame(exchange, false, "{\"event\":{\"start\":{\"pid\":1}}}");
    write_frame(exchange, false, "{\"event\":{\"data\":{\"stdout\":\"aGkK\"}}}");
    write_frame(exchange, false, "{\"event\":{\"end\":{\"exited\":true}}}");
    write_frame(exchange, true, "{}");
    http_end(exchange);
}

static void on_request(struct http_exchange *exchange, void *data) {
    (void)data;
    static const struct http_events events = {.on_body_end = on_body_end};
    http_watch(exchange, &events, exchange);
}

static void on_input(void *data) {
    (void)data;
    exit(0);
}

int main(void) {
    struct http_server_options options = {.address = "127.0.0.1:0", .on_request = on_request};
    struct http_server *server;
    struct error err;
    if (http_server_open(uv_default_loop(), &options, &server, &err) < 0) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    http_server_start(server);
    if (!watch_open(uv_default_loop(), 0, on_input, NULL)) return 1;
    puts(http_server_url(server));
    fflush(stdout);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
