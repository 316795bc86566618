/* What a proxy needs of the HTTP server and client: requests as they came, a client on a socket that it is
 * given, and a switch of protocols. The test plays the caller and the program behind the proxy. */
#include "host/http/client.h"
#include "host/http/stream.h"

#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "tests/support/http_rig.h"

#define MORE_THAN_SOCKETS_HOLD (64 * MIB)
#define OFFER "GET / HTTP/1.1\r\nConnection: keep-alive, Upgrade\r\nUpgrade: echo\r\n\r\n"
#define ACCEPTANCE "HTTP/1.1 101 Switching Protocols\r\nUpgrade: echo\r\nConnection: Upgrade\r\n\r\n"

static struct behind {
    int fd;
    struct buffer unsent, heard;
    bool has_ended;

    struct fetch *fetch;
    struct visit *visit;
    int status;
    struct error failure;
} behind;

/* Returns the proxy's end. */
static int connect_behind(void) {
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    behind = (struct behind){.fd = ends[0]};
    return ends[1];
}

static void close_behind(void) {
    close_fd(&behind.fd);
    buffer_free(&behind.unsent);
    buffer_free(&behind.heard);
}

/* Returns whether all has gone. */
static bool speak_behind(void) {
    assert_int_equal(buffer_send(&behind.unsent, behind.fd), 0);
    return !behind.unsent.len;
}

static void say_behind(const char *text) {
    assert_int_equal(buffer_append(&behind.unsent, text, strlen(text)), 0);
    UNTIL(speak_behind());
}

static size_t hear_behind(void) {
    ssize_t len;
    while ((len = buffer_read(&behind.heard, behind.fd, MIB)) > 0) continue;
    behind.has_ended |= len == 0;
    return behind.heard.len;
}

static void expect_behind(struct bytes bytes) {
    UNTIL(hear_behind() >= bytes.len);
    assert_memory_equal(buffer_bytes(&behind.heard).data, bytes.data, bytes.len);
    buffer_consume(&behind.heard, bytes.len);
}

/* ---- Requests as they came ---- */

static bool is_under_raw(const struct http_exchange *exchange, void *data) {
    (void)data;
    return text_starts_with(http_path(exchange), "/raw");
}

static void a_verbatim_request_is_neither_decoded_nor_inflated(void **state) {
    (void)state;
    site_reopen((struct http_server_options){.is_verbatim = is_under_raw});
    caller_dial("POST /raw?a=%zz&b=%00+ HTTP/1.1\r\nContent-Encoding: gzip\r\nContent-Length: 3\r\n\r\nabc");
    struct visit *visit = visit_next();
    assert_string_equal(http_verbatim_query(visit->exchange), "a=%zz&b=%00+");
    assert_int_equal(http_is_encrypted(visit->exchange), site.is_secure);
    visit_expect_body(visit, LITERAL("abc"));

    caller_dial("POST /raw HTTP/1.1\r\nContent-Encoding: br\r\nTransfer-Encoding: "
                "chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n");
    visit = visit_next();
    assert_null(http_verbatim_query(visit->exchange));
    visit_expect_body(visit, LITERAL("x"));
    caller_expect_refusal(caller_dial("GET /?a=%zz HTTP/1.1\r\n\r\n"), 400, "bad escape");
}

static void a_verbatim_request_is_still_refused_if_it_is_ambiguous(void **state) {
    (void)state;
    site_reopen((struct http_server_options){.is_verbatim = is_under_raw});
    caller_expect_refusal(caller_dial("GET /raw HTTP/1.1\r\nHost: a\r\nhost: b\r\n\r\n"), 400,
                          "more than one Host");
    caller_expect_refusal(caller_dial("POST /raw HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n"), 501,
                          "not supported");
    assert_int_equal(site.visit_count, 0);
}

static void a_date_that_is_given_is_the_only_one(void **state) {
    (void)state;
    struct caller *caller = caller_dial("GET / HTTP/1.1\r\n\r\n");
    http_reply(visit_next()->exchange, 200, HTTP_HEADERS({"date", "then"}), LITERAL(""));
    UNTIL(caller->heard.len);
    assert_string_equal(caller->heard.memory, "HTTP/1.1 200 OK\r\ndate: then\r\nContent-Length: 0\r\n\r\n");
}

/* ---- A client on a socket ---- */

static void on_head(void *data, int status, const struct http_header *headers) {
    (void)data, (void)headers;
    behind.status = status;
}

static void on_done(void *data, const struct error *failure) {
    (void)data;
    behind.fetch = NULL;
    if (failure) behind.failure = *failure;
}

static void on_switch(void *data, const struct http_header *headers, struct stream *stream) {
    (void)data;
    behind.fetch = NULL;
    http_switch(behind.visit->exchange, HTTP_HEADERS({"Upgrade", http_find_header(headers, "Upgrade")}),
                stream);
}

static void fetch_behind(struct fetch_options options) {
    options.url = OR_DEFAULT(options.url, "/");
    options.on_head = on_head;
    options.on_done = on_done;
    struct error err;
    assert_int_equal(fetch_start_on(&site.loop, connect_behind(), "guest", &options, &behind.fetch, &err), 0);
}

static void a_streamed_body_with_a_length_is_not_chunked(void **state) {
    (void)state;
    fetch_behind((struct fetch_options){"PUT", "/a?b", .headers = HTTP_HEADERS({"Content-Length", "2"}),
                                        .streams_body = true});
    fetch_write(behind.fetch, LITERAL("hi"));
    fetch_end_body(behind.fetch);
    expect_behind(LITERAL("PUT /a?b HTTP/1.1\r\nHost: guest\r\nContent-Length: 2\r\n\r\nhi"));
    say_behind("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n");
    UNTIL(!behind.fetch);
    assert_int_equal(behind.status, 204);
    assert_int_equal(behind.failure.code, 0);
    assert_int_equal(hear_behind(), 0);
    close_behind();
}

static void endless_interim_replies_and_an_unasked_switch_are_failures(void **state) {
    (void)state;
    fetch_behind((struct fetch_options){0});
    for (int i = 0; i < 33; i++) say_behind("HTTP/1.1 100 Continue\r\n\r\n");
    UNTIL(!behind.fetch);
    assert_string_equal(behind.failure.message, "guest sent more than 32 interim replies");
    close_behind();

    fetch_behind((struct fetch_options){0});
    say_behind(ACCEPTANCE);
    UNTIL(!behind.fetch);
    assert_string_equal(behind.failure.message, "guest switched to another protocol, unasked");
    close_behind();
}

/* ---- Switching ---- */

/* Each side sends its first bytes along with its head. */
static struct caller *switch_through(void) {
    struct caller *caller = caller_dial(OFFER "early");
    struct visit *visit = visit_next();
    assert_string_equal(http_upgrade(visit->exchange), "echo");
    fetch_behind((struct fetch_options){.on_switch = on_switch});
    behind.visit = visit;
    expect_behind(LITERAL("GET / HTTP/1.1\r\nHost: guest\r\n\r\n"));
    say_behind(ACCEPTANCE "prompt");
    caller_expect(caller, ACCEPTANCE "prompt");
    expect_behind(LITERAL("early"));
    return caller;
}

static void only_a_whole_offer_without_a_body_counts(void **state) {
    (void)state;
    const char *const requests[] = {
        "GET / HTTP/1.1\r\nUpgrade: echo\r\n\r\n",
        "GET / HTTP/1.0\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n",
        "POST / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: echo\r\nContent-Length: 1\r\n\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        caller_dial(requests[i]);
        assert_null(http_upgrade(visit_next()->exchange));
    }
}

static void the_caller_still_speaks_after_the_other_side_has_finished(void **state) {
    (void)state;
    struct caller *caller = switch_through();
    shutdown(behind.fd, SHUT_WR);
    caller_expect_end(caller);
    caller_say(caller, "GET /not/for/the/server HTTP/1.1\r\n\r\n");
    expect_behind(LITERAL("GET /not/for/the/server HTTP/1.1\r\n\r\n"));
    assert_non_null(behind.visit->exchange);
    caller_leave(caller);
    UNTIL(!behind.visit->exchange);
    assert_int_equal(site.visit_count, 1);
    close_behind();
}

static void the_caller_still_hears_after_it_has_finished(void **state) {
    (void)state;
    struct caller *caller = switch_through();
    shutdown(caller->fd, SHUT_WR);
    UNTIL((hear_behind(), behind.has_ended));
    say_behind("last words");
    close_behind();
    caller_expect(caller, "last words");
    caller_expect_end(caller);
    UNTIL(!behind.visit->exchange);
}

static void a_slow_side_holds_the_other_back_and_loses_nothing(void **state) {
    (void)state;
    struct caller *caller = switch_through();
    struct bytes noise = site_noise(MORE_THAN_SOCKETS_HOLD);
    caller->is_deaf = true;
    caller_send(caller, noise);
    buffer_append(&behind.unsent, noise.data, noise.len);
    for (size_t len = 0; len != behind.unsent.len; site_settle(), speak_behind()) len = behind.unsent.len;
    assert_true(caller->unsent.len > 0 && behind.unsent.len > 0);
    assert_true(http_backlog(behind.visit->exchange) <= MIB);

    expect_behind(noise);
    caller->is_deaf = false;
    UNTIL(speak_behind() && caller->heard.len - caller->taken_bytes == noise.len);
    assert_true(memcmp(caller->heard.memory + caller->taken_bytes, noise.data, noise.len) == 0);
    close_behind();
}

static void a_switched_connection_may_idle_until_it_is_half_closed(void **state) {
    (void)state;
    site_reopen((struct http_server_options){.idle_ms = 200});
    struct caller *caller = switch_through();
    uint64_t until_ms = monotonic_ms() + 2500;
    UNTIL(monotonic_ms() > until_ms);
    assert_non_null(behind.visit->exchange);
    caller_leave(caller);
    UNTIL(!behind.visit->exchange);
    close_behind();
}

static void closing_the_server_closes_both_sides(void **state) {
    (void)state;
    struct caller *caller = switch_through();
    http_server_close(TAKE(site.server));
    caller_expect_end(caller);
    UNTIL((hear_behind(), behind.has_ended));
    close_behind();
}

int main(void) {
    const struct CMUnitTest either_way[] = {
        SITE_TEST(a_verbatim_request_is_neither_decoded_nor_inflated),
        SITE_TEST(the_caller_still_speaks_after_the_other_side_has_finished),
        SITE_TEST(the_caller_still_hears_after_it_has_finished),
        SITE_TEST(a_slow_side_holds_the_other_back_and_loses_nothing),
        SITE_TEST(closing_the_server_closes_both_sides),
    };
    const struct CMUnitTest plain_only[] = {
        SITE_TEST(a_verbatim_request_is_still_refused_if_it_is_ambiguous),
        SITE_TEST(a_date_that_is_given_is_the_only_one),
        SITE_TEST(a_streamed_body_with_a_length_is_not_chunked),
        SITE_TEST(endless_interim_replies_and_an_unasked_switch_are_failures),
        SITE_TEST(only_a_whole_offer_without_a_body_counts),
        SITE_TEST(a_switched_connection_may_idle_until_it_is_half_closed),
    };
    return cmocka_run_group_tests(plain_only, NULL, NULL) + cmocka_run_group_tests(either_way, NULL, NULL) +
           cmocka_run_group_tests(either_way, site_secure, site_forget_keys);
}
