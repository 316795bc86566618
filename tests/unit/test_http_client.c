/* The HTTP client streams both bodies, and both it and the server say why they cannot start. */
#include "host/http/client.h"

#include "protocol/base/text.h"
#include "tests/support/http_rig.h"
#include <arpa/inet.h>

#define MORE_THAN_SOCKETS_HOLD (64 * MIB)

static struct outcome {
    struct fetch *fetch;
    int status;
    char type[32];
    struct buffer body;
    size_t room, drains, ends;
    bool cancels_at_head;
    struct error failure;
} got;

static void on_head(void *data, int status, const struct http_header *headers) {
    (void)data;
    got.status = status;
    snprintf(got.type, sizeof got.type, "%s", OR_DEFAULT(http_find_header(headers, "content-type"), ""));
    if (got.cancels_at_head) fetch_cancel(got.fetch);
}

static size_t on_body(void *data, struct bytes bytes) {
    (void)data;
    size_t len = MIN(bytes.len, got.room);
    got.room -= len;
    buffer_append(&got.body, bytes.data, len);
    return len;
}

static void on_drain(void *data) {
    (void)data;
    got.drains++;
}

static void on_done(void *data, const struct error *failure) {
    (void)data;
    got.ends++;
    if (failure) got.failure = *failure;
}

static void start(struct fetch_options options) {
    buffer_free(&got.body);
    got = (struct outcome){.room = SIZE_MAX};
    options.url = OR_DEFAULT(options.url, http_server_url(site.server));
    options.on_head = on_head;
    options.on_body = on_body;
    options.on_drain = on_drain;
    options.on_done = on_done;
    struct error err;
    if (fetch_start(&site.loop, &options, &got.fetch, &err) < 0) fail_msg("%s", err.message);
}

#define FETCH(...) \
    start((struct fetch_options){.authority = site.certificate[0] ? site.certificate : NULL, __VA_ARGS__})

static void expect_reply(int status, struct bytes body) {
    UNTIL(got.ends);
    assert_string_equal(got.failure.message, "");
    assert_int_equal(got.status, status);
    assert_int_equal(got.body.len, body.len);
    assert_true(!body.len || memcmp(got.body.memory, body.data, body.len) == 0);
}

static void expect_error(const struct error *err, int code, const char *words) {
    if (err->code != code || !strstr(err->message, words))
        fail_msg("expected %d with '%s', and got %d: %s", code, words, err->code, err->message);
}

static void expect_failure(int code, const char *words) {
    UNTIL(got.ends);
    expect_error(&got.failure, code, words);
}

static const char *url_of(const char *scheme, const char *host, const char *target) {
    static char url[128];
    snprintf(url, sizeof url, "%s://%s%s%s", OR_DEFAULT(scheme, site.is_secure ? "https" : "http"), host,
             strrchr(http_server_url(site.server), ':'), target);
    return url;
}

static void a_request_and_its_reply_arrive_as_they_were_given(void **state) {
    (void)state;
    FETCH(.method = "PUT", .url = url_of(NULL, "127.0.0.1", "?a=%20"), .body = LITERAL("a\0b"),
          .headers = HTTP_HEADERS({"A", "b\r\nC: d"}));
    struct visit *visit = visit_next();
    visit_expect_body(visit, LITERAL("a\0b"));
    assert_string_equal(http_method(visit->exchange), "PUT");
    assert_string_equal(http_path(visit->exchange), "/");
    assert_string_equal(http_query(visit->exchange, "a"), " ");
    assert_string_equal(http_header(visit->exchange, "A"), "b  C: d");
    assert_string_equal(http_header(visit->exchange, "Host"), strrchr(http_server_url(site.server), '/') + 1);
    http_reply(visit->exchange, 404, HTTP_HEADERS({"Content-Type", "text/plain"}), LITERAL("none"));
    expect_reply(404, LITERAL("none"));
    assert_string_equal(got.type, "text/plain");
}

static void a_reply_to_head_ends_with_its_head(void **state) {
    (void)state;
    FETCH(.method = "HEAD");
    http_reply(visit_next()->exchange, 200, NULL, LITERAL("unsent"));
    expect_reply(200, LITERAL(""));
}

static void hold_body(struct visit *visit) {
    visit->room = 0;
}

static void both_bodies_go_at_their_readers_pace(void **state) {
    (void)state;
    struct bytes body = site_noise(MORE_THAN_SOCKETS_HOLD);
    site.on_visit = hold_body;
    FETCH(.method = "POST", .streams_body = true);
    fetch_write(got.fetch, body);
    struct visit *visit = visit_next();
    assert_true(fetch_backlog(got.fetch) && !got.drains);
    visit_allow(visit, SIZE_MAX);
    UNTIL(got.drains);
    fetch_end_body(got.fetch);
    visit_expect_body(visit, body);

    got.room = 1;
    http_begin(visit->exchange, 200, NULL);
    http_write(visit->exchange, body);
    UNTIL(!got.room);
    assert_true(http_backlog(visit->exchange));
    http_abort(visit->exchange);
    got.room = SIZE_MAX;
    fetch_resume(got.fetch);
    expect_failure(ECONNRESET, "before its reply was complete");
    got.failure = (struct error){0};
    expect_reply(200, body);
}

static void a_reply_that_is_held_back_outlasts_its_connection(void **state) {
    (void)state;
    FETCH();
    got.room = 1;
    http_reply(visit_next()->exchange, 200, NULL, LITERAL("whole"));
    http_server_close(TAKE(site.server));
    UNTIL(!got.room);
    assert_int_equal(got.ends, 0);
    got.room = SIZE_MAX;
    fetch_resume(got.fetch);
    expect_reply(200, LITERAL("whole"));
}

static void a_refusal_is_heard_before_the_request_has_been_sent(void **state) {
    (void)state;
    site.on_visit = hold_body;
    FETCH(.method = "POST", .body = site_noise(MORE_THAN_SOCKETS_HOLD));
    http_reply(visit_next()->exchange, 413, NULL, LITERAL("no"));
    expect_reply(413, LITERAL("no"));
}

static void no_callback_follows_a_cancel(void **state) {
    (void)state;
    FETCH();
    fetch_cancel(got.fetch);
    FETCH();
    got.cancels_at_head = true;
    http_reply(visit_next()->exchange, 200, NULL, LITERAL("unread"));
    UNTIL(got.status);
    assert_int_equal(got.ends + got.body.len, 0);

    FETCH();
    struct visit *visit = visit_next();
    fetch_cancel(got.fetch);
    UNTIL(!visit->exchange);
    assert_int_equal(got.ends, 0);
    assert_int_equal(site.visit_count, 2);
}

/* Returns a socket on loopback, and starts a fetch from it. */
static int fetch_from_new_socket(bool listens) {
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    assert_int_equal(bind(fd, (struct sockaddr *)&place, sizeof place), 0);
    if (listens) listen(fd, 1);
    getsockname(fd, (struct sockaddr *)&place, &(socklen_t){sizeof place});
    char url[32];
    snprintf(url, sizeof url, "http://127.0.0.1:%d", ntohs(place.sin_port));
    FETCH(.url = url);
    return fd;
}

static void fetch_from_one_who_says(const char *reply) {
    AUTO_CLOSE int listener = fetch_from_new_socket(true);
    AUTO_CLOSE int fd = -1;
    UNTIL((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0);
    char request[256];
    UNTIL(read(fd, request, sizeof request) > 0);
    assert_int_equal(write(fd, reply, strlen(reply)), strlen(reply));
}

static void other_servers_replies_are_read_or_refused(void **state) {
    (void)state;
    fetch_from_one_who_says("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200\r\nA: b\r\n\r\nto the end");
    expect_reply(200, LITERAL("to the end"));
    fetch_from_one_who_says("HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n");
    expect_reply(304, LITERAL(""));
    fetch_from_one_who_says("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfour");
    expect_failure(ECONNRESET, "before its reply was complete");
    fetch_from_one_who_says("");
    expect_failure(ECONNRESET, "before its reply was complete");
    fetch_from_one_who_says("SSH-2.0-OpenSSH\r\n");
    expect_failure(EPROTO, "cannot read the reply from 127.0.0.1:");
    int deaf = fetch_from_new_socket(false);
    expect_failure(ECONNREFUSED, "cannot connect to 127.0.0.1:");
    close(deaf);
}

static void a_bad_url_is_refused_at_once(void **state) {
    (void)state;
    const char *urls[] = {"",
                          "127.0.0.1:1",
                          "ftp://127.0.0.1",
                          "http://",
                          "http://127.0.0.1:",
                          "http://127.0.0.1:65536",
                          "http://[::1",
                          "http://127.0.0.1/a b",
                          "http://127.0.0.1/\r\nA:b"};
    for (size_t i = 0; i < COUNT_OF(urls); i++) {
        struct error err;
        assert_int_equal(fetch_start(&site.loop, &(struct fetch_options){.url = urls[i]}, &got.fetch, &err),
                         -1);
        expect_error(&err, EINVAL, "is not an HTTP URL");
    }
}

static void the_wrong_scheme_fails_and_reaches_no_route(void **state) {
    (void)state;
    FETCH(.url = url_of(site.is_secure ? "http" : "https", "127.0.0.1", "/"));
    UNTIL(got.ends);
    if (site.is_secure)
        assert_true(got.status == 400 && memmem(got.body.memory, got.body.len, "https://", 8));
    else
        expect_failure(EPROTO, "TLS failed");
    assert_int_equal(site.visit_count, 0);
}

static void expect_no_server(struct http_server_options options, int code, const char *words) {
    struct http_server *server;
    struct error err;
    options.address = OR_DEFAULT(options.address, "127.0.0.1:0");
    assert_int_equal(http_server_open(&site.loop, &options, &server, &err), -1);
    expect_error(&err, code, words);
    assert_string_not_equal(err.remedy, "");
}

#define EXPECT_NO_SERVER(code, words, ...) \
    expect_no_server((struct http_server_options){__VA_ARGS__}, code, words)

static void a_port_is_refused_while_it_is_taken_and_free_at_once_afterwards(void **state) {
    (void)state;
    AUTO_FREE char *address = strdup(strrchr(http_server_url(site.server), '/') + 1);
    EXPECT_NO_SERVER(EADDRINUSE, address, .address = address);
    EXPECT_NO_SERVER(EINVAL, "not a host and a port", .address = "5456");
    EXPECT_NO_SERVER(EINVAL, "not a host and a port", .address = "::1:5456");
    caller_dial("GET / HTTP/1.1\r\n\r\n");
    site_reopen((struct http_server_options){.address = address});
    assert_string_equal(http_server_url(site.server), url_of(NULL, "127.0.0.1", ""));
    assert_true(http_server_is_on_loopback(site.server));
}

static void a_certificate_must_be_trusted_and_for_that_host(void **state) {
    (void)state;
    start((struct fetch_options){0});
    expect_failure(EKEYREJECTED, "self-signed");
    FETCH(.url = url_of(NULL, "localhost", "/"));
    expect_failure(EKEYREJECTED, "hostname mismatch");
    assert_int_equal(site.visit_count, 0);
}

static void unusable_keys_are_named(void **state) {
    (void)state;
    EXPECT_NO_SERVER(EINVAL, "needs a key", .certificate = site.certificate);
    EXPECT_NO_SERVER(EINVAL, "/nowhere as the TLS key: No such", .certificate = site.certificate,
                     .key = "/nowhere");
    EXPECT_NO_SERVER(EINVAL, "key as the TLS certificate", .certificate = site.key, .key = site.certificate);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SITE_TEST(a_request_and_its_reply_arrive_as_they_were_given),
        SITE_TEST(a_reply_to_head_ends_with_its_head),
        SITE_TEST(both_bodies_go_at_their_readers_pace),
        SITE_TEST(a_reply_that_is_held_back_outlasts_its_connection),
        SITE_TEST(a_refusal_is_heard_before_the_request_has_been_sent),
        SITE_TEST(no_callback_follows_a_cancel),
        SITE_TEST(other_servers_replies_are_read_or_refused),
        SITE_TEST(a_bad_url_is_refused_at_once),
        SITE_TEST(the_wrong_scheme_fails_and_reaches_no_route),
        SITE_TEST(a_port_is_refused_while_it_is_taken_and_free_at_once_afterwards),
    };
    struct CMUnitTest tls_tests[2 + COUNT_OF(tests)] = {
        SITE_TEST(a_certificate_must_be_trusted_and_for_that_host), SITE_TEST(unusable_keys_are_named)};
    memcpy(tls_tests + 2, tests, sizeof tests);
    return cmocka_run_group_tests_name("plain", tests, NULL, NULL) +
           cmocka_run_group_tests_name("TLS", tls_tests, site_secure, site_forget_keys);
}
