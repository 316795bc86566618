/* The HTTP server reads requests and frames replies as the standard says, with and without TLS. */
#include "tests/support/http_rig.h"

#define ZLIB_CONST
#include <zlib.h>

#define GET "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define OK_CHUNKED OK "Transfer-Encoding: chunked\r\n\r\n"
#define HI OK "Content-Length: 2\r\n\r\nhi"
#define HI_AND_CLOSE OK "Content-Length: 2\r\nConnection: close\r\n\r\nhi"

static void say_hi(struct visit *visit) {
    http_reply(visit->exchange, 200, NULL, LITERAL("hi"));
}

static void expect_it_is_kept(struct caller *caller) {
    caller_say(caller, GET);
    say_hi(visit_next());
    caller_expect(caller, HI);
}

/* ---- Requests. ---- */

static void a_request_is_read_even_a_byte_at_a_time(void **state) {
    (void)state;
    struct caller *caller = caller_dial("");
    const char *request = "PUT /a%20b/c?x=1+2%2F&flag&x=3&=&na%6De=%C3%A9 HTTP/1.1\r\nHost: a\r\nEmpty:\r\n"
                          "X-Twice: \t first one \t\r\nx-twice: second\r\nTransfer-Encoding: Chunked\r\n\r\n"
                          "3;note=1\r\nabc\r\nA\r\n0123456789\r\n0\r\nTrailer: late\r\n\r\n";
    for (; *request; request++) caller_send(caller, (struct bytes){(const uint8_t *)request, 1});
    struct visit *visit = visit_next();
    visit_expect_body(visit, LITERAL("abc0123456789"));

    struct http_exchange *exchange = visit->exchange;
    assert_string_equal(http_method(exchange), "PUT");
    assert_string_equal(http_path(exchange), "/a%20b/c");
    assert_string_equal(http_query(exchange, "x"), "1 2/");
    assert_string_equal(http_query(exchange, "flag"), "");
    assert_string_equal(http_query(exchange, "name"), "é");
    assert_null(http_query(exchange, "X"));
    assert_string_equal(http_header(exchange, "empty"), "");
    assert_string_equal(http_header(exchange, "X-TWICE"), "first one");
    assert_string_equal(http_headers(exchange)[3].value, "second");
    assert_null(http_header(exchange, "Trailer"));
    assert_string_equal(http_peer(exchange), "127.0.0.1");
}

static void a_whole_url_gives_its_path(void **state) {
    (void)state;
    caller_dial("GET http://a:1/b?c=http://d/e HTTP/1.1\r\n\r\n");
    assert_string_equal(http_path(visit_next()->exchange), "/b");
}

static void utf_8_in_a_target_is_escaped_and_elsewhere_left_as_it_is(void **state) {
    (void)state;
    caller_dial("\r\nPOST /né?q=café HTTP/1.1\r\nHost: a\r\nA: é\r\nContent-Length: 2\r\n\r\né");
    struct visit *visit = visit_next();
    visit_expect_body(visit, LITERAL("é"));
    assert_string_equal(http_path(visit->exchange), "/n%C3%A9");
    assert_string_equal(http_query(visit->exchange, "q"), "café");
    assert_string_equal(http_header(visit->exchange, "A"), "é");
}

static void pipelined_requests_are_answered_one_by_one(void **state) {
    (void)state;
    struct caller *caller = caller_dial(POST "Content-Length: 3\r\n\r\none" CHUNKED "3\r\ntwo\r\n0\r\n\r\n"
                                             "\r\nGET / HTTP/1.1\r\nConnection: close\r\n\r\n" GET);
    const struct bytes bodies[] = {LITERAL("one"), LITERAL("two"), LITERAL("")};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        struct visit *visit = visit_next();
        visit_expect_body(visit, bodies[i]);
        assert_int_equal(site.visit_count, i + 1);
        say_hi(visit);
    }
    caller_expect(caller, HI HI HI_AND_CLOSE);
    caller_expect_end(caller);
    assert_int_equal(site.visit_count, 3);
}

static void an_offer_to_upgrade_is_passed_over(void **state) {
    (void)state;
    site.on_visit = say_hi;
    struct caller *caller =
        caller_dial("GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n" POST
                    "Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 1\r\n\r\nx" GET);
    caller_expect(caller, HI HI HI);
}

static void http_1_0_gets_no_chunks_and_is_kept_only_if_it_asks(void **state) {
    (void)state;
    struct caller *caller = caller_dial("GET / HTTP/1.0\r\n\r\n");
    say_hi(visit_next());
    caller_expect(caller, HI_AND_CLOSE);

    const char *asking = "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n";
    caller = caller_dial(asking);
    say_hi(visit_next());
    caller_expect(caller, OK "Content-Length: 2\r\nConnection: keep-alive\r\n\r\nhi");
    caller_say(caller, asking);
    struct http_exchange *exchange = visit_next()->exchange;
    http_begin(exchange, 200, NULL);
    http_write(exchange, LITERAL("hi"));
    http_end(exchange);
    caller_expect(caller, OK "Connection: close\r\n\r\nhi");
    caller_expect_end(caller);
}

static void wait_for_a_decision(struct visit *visit) {
    static struct http_events events;
    events.on_close = VISIT_EVENTS.on_close;
    http_watch(visit->exchange, &events, visit);
}

static void a_body_is_invited_only_once_it_is_wanted(void **state) {
    (void)state;
    const char *asking = POST "Expect: 100-Continue\r\nContent-Length: 2\r\n\r\n";
    site.on_visit = wait_for_a_decision;
    struct caller *caller = caller_dial(asking);
    struct visit *visit = visit_next();
    assert_int_equal(caller->heard.len, 0);
    http_watch(visit->exchange, &VISIT_EVENTS, visit);
    caller_expect(caller, "HTTP/1.1 100 Continue\r\n\r\n");
    caller_say(caller, "ab");
    visit_expect_body(visit, LITERAL("ab"));
    say_hi(visit);
    caller_expect(caller, HI);

    caller_say(caller, asking);
    say_hi(visit_next());
    caller_expect(caller, HI_AND_CLOSE);
    caller_expect_end(caller);
}

static void an_unread_body_is_never_taken_for_a_request(void **state) {
    (void)state;
    site.on_visit = say_hi;
    struct caller *caller = caller_dial(POST "Content-Length: 27\r\n\r\n");
    caller_expect(caller, HI);
    caller_say(caller, GET "GET / HTTP/1.1\r\nConnection: close\r\n\r\n");
    caller_expect(caller, HI_AND_CLOSE);
    assert_int_equal(site.visit_count, 2);
}

static void a_client_that_is_answered_early_can_still_send_a_large_body(void **state) {
    (void)state;
    site.on_visit = say_hi;
    const char *heads[] = {POST "Content-Length: 16777216\r\n\r\n", CHUNKED};
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        struct caller *caller = caller_dial(heads[i]);
        caller_expect(caller, i ? HI : HI_AND_CLOSE);
        caller_say(caller, "1000000\r\n");
        caller_send(caller, site_noise(16 * MIB));
        UNTIL(!caller->unsent.len);

        caller_expect_end(caller);
    }
}

/* Most of these are ways to make two readers disagree on where a request ends. */
static void what_is_malformed_or_ambiguous_is_refused_with_all_that_follows(void **state) {
    (void)state;
    const char *requests[] = {
        POST "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" GET,
        POST "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n" GET,
        POST "Content-Length: 0\r\nContent-Length: 27\r\n\r\n" GET,
        POST "Content-Length: 0, 27\r\n\r\n" GET,
        POST "Content-Length: +27\r\n\r\n" GET,
        POST "Content-Length: -1\r\n\r\n" GET,
        POST "Content-Length: 0x1b\r\n\r\n" GET,
        POST "Content-Length: 2 7\r\n\r\n" GET,
        POST "Content-Length:\r\n\r\n" GET,
        POST "Content-Length: 18446744073709551616\r\n\r\n" GET,
        POST "Content-Length : 27\r\n\r\n" GET,
        POST "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n" GET,
        POST "Transfer-Encoding:\r\n\r\n0\r\n\r\n" GET,
        POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: identity\r\n\r\n0\r\n\r\n" GET,
        POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" GET,
        POST "Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n" GET,
        POST "A: b\r\n Content-Length: 27\r\n\r\n" GET,
        POST "A: b\nContent-Length: 27\r\n\r\n" GET,
        POST "A: b\rContent-Length: 27\r\n\r\n" GET,
        POST "A:\nContent-Length: 27\r\n\r\n" GET,
        POST "A: b\r\n\n" GET,
        POST ": b\r\n\r\n" GET,
        POST "A: \x01\r\n\r\n" GET,
        "POST / HTTP/1.0\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" GET,
        CHUNKED "1\nx\r\n0\r\n\r\n" GET,
        CHUNKED "1;a\nb\r\nx\r\n0\r\n\r\n" GET,
        CHUNKED "1\r\nxyz0\r\n\r\n" GET,
        CHUNKED "1\rXx\r\n0\r\n\r\n" GET,
        CHUNKED "10000000000000000\r\n\r\n" GET,
        CHUNKED "-1\r\n\r\n" GET,
        CHUNKED "0\r\nA: b\r\n\n" GET,
        POST "A: b\r\n\rX" GET,
        "GET /a b HTTP/1.1\r\n\r\n" GET,
        "GÉT / HTTP/1.1\r\n\r\n" GET,
        "GET / HTTP/1.1é\r\n\r\n" GET,
        "GET /\r\n\r\n" GET,
        "GET / HTTP/2.0\r\n\r\n" GET,
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        "GET /?a=%zz HTTP/1.1\r\n\r\n" GET,
        "GET /?a=%00 HTTP/1.1\r\n\r\n" GET,
        "\x16\x03\x01",
    };
    site.on_visit = say_hi;

    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct caller *caller = caller_dial(requests[i]);
        UNTIL(caller->heard.len);
        if (site.visit_count) fail_msg("it took:\n%s", requests[i]);
        caller_expect_refusal(caller, 400, "; ");
    }
}

static void a_bad_chunk_closes_the_exchange_without_ending_its_body(void **state) {
    (void)state;
    struct caller *caller = caller_dial(CHUNKED "1\r\nx\r\n");
    struct visit *visit = visit_next();
    caller_say(caller, "zz\r\n");
    caller_expect_refusal(caller, 400, "chunk size");
    assert_true(!visit->exchange && !visit->body_ends);
}

static void unknown_codings_are_refused_by_name(void **state) {
    (void)state;
    caller_expect_refusal(caller_dial(POST "Transfer-Encoding: gzip, chunked\r\n\r\n"), 501,
                          "'gzip, chunked'");
    caller_expect_refusal(caller_dial(POST "Content-Encoding: br\r\n\r\n"), 415, "'br'");
    caller_expect_refusal(caller_dial(POST "Content-Encoding: \xff\"\r\n\r\n"), 415, "'\\xff\"'");
    caller_expect_refusal(caller_dial(POST "Content-Encoding: gzip\r\nContent-Encoding: br\r\n\r\n"), 400,
                          "more than one Content-Encoding");
    assert_int_equal(site.visit_count, 0);
}

/* ---- gzip. ---- */

static void add_gzip(struct buffer *out, struct bytes plain) {
    z_stream zlib = {.next_in = plain.data, .avail_in = plain.len};
    assert_int_equal(deflateInit2(&zlib, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY), Z_OK);
    zlib.avail_out = deflateBound(&zlib, plain.len);
    zlib.next_out = buffer_reserve(out, zlib.avail_out);
    assert_int_equal(deflate(&zlib, Z_FINISH), Z_STREAM_END);
    out->len += zlib.total_out;
    deflateEnd(&zlib);
}

static struct caller *post_gzip(const struct buffer *body) {
    char head[128];
    snprintf(head, sizeof head, POST "Content-Encoding: GZIP\r\nContent-Length: %zu\r\n\r\n", body->len);
    struct caller *caller = caller_dial(head);
    caller_send(caller, buffer_bytes(body));
    return caller;
}

static void gzip_is_inflated_whatever_its_size_and_members(void **state) {
    (void)state;
    const size_t lens[] = {0, 1, 128 * KIB - 1, 128 * KIB, 256 * KIB, MIB + 1};
    for (const size_t *len = lens; len < lens + COUNT_OF(lens); len++) {
        AUTO(buffer_free) struct buffer body = {0};
        struct bytes plain = site_noise(*len + 5);
        add_gzip(&body, site_noise(*len));
        post_gzip(&body);
        visit_expect_body(visit_next(), site_noise(*len));
        add_gzip(&body, (struct bytes){plain.data + *len, 5});
        post_gzip(&body);
        visit_expect_body(visit_next(), plain);
    }
}

static void take_a_little(struct visit *visit) {
    visit->room = MIB;
}

static void a_gzip_bomb_is_inflated_only_as_far_as_it_is_taken(void **state) {
    (void)state;
    static const uint8_t zeros[4 * MIB];
    AUTO(buffer_free) struct buffer member = {0}, bomb = {0};
    add_gzip(&member, (struct bytes){zeros, sizeof zeros});
    for (int i = 0; i < 256; i++) buffer_append(&bomb, member.memory, member.len);
    site.on_visit = take_a_little;
    struct caller *caller = post_gzip(&bomb);
    struct visit *visit = visit_next();
    UNTIL(!visit->room);
    assert_in_range(visit->largest_offer, 1, 128 * KIB);
    say_hi(visit);
    caller_expect(caller, HI_AND_CLOSE);
}

static void damaged_gzip_never_ends_its_body(void **state) {
    (void)state;
    AUTO(buffer_free) struct buffer body = {0};
    add_gzip(&body, site_noise(1000));
    body.len--;
    caller_expect_refusal(post_gzip(&body), 400, "not valid gzip (it stops short)");
    body.memory[++body.len - 5] ^= 1;
    caller_expect_refusal(post_gzip(&body), 400, "not valid gzip (incorrect data check)");
    assert_int_equal(visit_next()->body_ends + visit_next()->body_ends, 0);
}

/* ---- Replies. ---- */

static void what_is_written_in_one_turn_is_one_chunk(void **state) {
    (void)state;
    struct caller *caller = caller_dial(GET);
    struct visit *visit = visit_next();
    http_begin(visit->exchange, 200, NULL);
    caller_expect(caller, OK_CHUNKED);
    http_write(visit->exchange, LITERAL("0123456789"));
    http_write(visit->exchange, LITERAL("abcdefghijklmnop"));
    assert_int_equal(visit->drains, 0);
    caller_expect(caller, "0000001a\r\n0123456789abcdefghijklmnop\r\n");
    assert_int_equal(visit->drains, 1);
    http_write(visit->exchange, LITERAL(""));
    site_settle();
    http_write(visit->exchange, LITERAL("z"));
    http_end(visit->exchange);
    http_write(visit->exchange, LITERAL("too late"));
    http_reply(visit->exchange, 500, NULL, LITERAL("too late"));
    assert_non_null(visit->exchange);
    caller_expect(caller, "00000001\r\nz\r\n0\r\n\r\n");
    assert_null(visit->exchange);
    expect_it_is_kept(caller);
}

static void replies_that_have_no_body_are_sent_none(void **state) {
    (void)state;
    struct caller *caller = caller_dial("HEAD / HTTP/1.1\r\n\r\n" GET);
    say_hi(visit_next());
    http_reply(visit_next()->exchange, 204, NULL, LITERAL("hi"));
    caller_expect(caller, OK "Content-Length: 2\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n");
    expect_it_is_kept(caller);
}

static void a_declared_length_is_held_to(void **state) {
    (void)state;
    struct caller *caller = caller_dial(GET GET GET);
    const struct bytes bodies[] = {LITERAL("hi there"), LITERAL("h")};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        struct http_exchange *exchange = visit_next()->exchange;
        http_begin(exchange, 200, HTTP_HEADERS({"Content-Length", "2"}));
        http_write(exchange, bodies[i]);
        http_end(exchange);
    }
    caller_expect(caller, HI OK "Content-Length: 2\r\n\r\nh");
    caller_expect_end(caller);
}

static void an_aborted_reply_lacks_its_last_chunk(void **state) {
    (void)state;
    struct caller *caller = caller_dial(GET);
    struct http_exchange *exchange = visit_next()->exchange;
    http_begin(exchange, 200, NULL);
    http_write(exchange, LITERAL("x"));
    http_abort(exchange);
    caller_expect(caller, OK_CHUNKED "00000001\r\nx\r\n");
    caller_expect_end(caller);
}

static void no_header_can_start_another_line(void **state) {
    (void)state;
    struct caller *caller = caller_dial(GET);
    http_reply(visit_next()->exchange, 200, HTTP_HEADERS({"A", "é\r\nB: c\n\nd"}, {"Unsent", NULL}),
               LITERAL(""));
    caller_expect(caller, OK "A: é  B: c  d\r\nContent-Length: 0\r\n\r\n");
}

static void closing_the_server_sends_what_was_written_and_closes_each_exchange(void **state) {
    (void)state;
    struct caller *answered = caller_dial(GET GET), *waiting = caller_dial(GET), *silent = caller_dial("");
    struct visit *first = visit_next(), *second = visit_next();
    say_hi(first);
    http_server_close(TAKE(site.server));
    assert_true(first->exchange && second->exchange);
    caller_expect(answered, HI);
    caller_expect_end(answered);
    caller_expect_end(waiting);
    caller_expect_end(silent);
    assert_int_equal(site.visit_count, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SITE_TEST(a_request_is_read_even_a_byte_at_a_time),
        SITE_TEST(a_whole_url_gives_its_path),
        SITE_TEST(utf_8_in_a_target_is_escaped_and_elsewhere_left_as_it_is),
        SITE_TEST(pipelined_requests_are_answered_one_by_one),
        SITE_TEST(an_offer_to_upgrade_is_passed_over),
        SITE_TEST(http_1_0_gets_no_chunks_and_is_kept_only_if_it_asks),
        SITE_TEST(a_body_is_invited_only_once_it_is_wanted),
        SITE_TEST(an_unread_body_is_never_taken_for_a_request),
        SITE_TEST(a_client_that_is_answered_early_can_still_send_a_large_body),
        SITE_TEST(what_is_malformed_or_ambiguous_is_refused_with_all_that_follows),
        SITE_TEST(a_bad_chunk_closes_the_exchange_without_ending_its_body),
        SITE_TEST(unknown_codings_are_refused_by_name),
        SITE_TEST(gzip_is_inflated_whatever_its_size_and_members),
        SITE_TEST(a_gzip_bomb_is_inflated_only_as_far_as_it_is_taken),
        SITE_TEST(damaged_gzip_never_ends_its_body),
        SITE_TEST(what_is_written_in_one_turn_is_one_chunk),
        SITE_TEST(replies_that_have_no_body_are_sent_none),
        SITE_TEST(a_declared_length_is_held_to),
        SITE_TEST(an_aborted_reply_lacks_its_last_chunk),
        SITE_TEST(no_header_can_start_another_line),
        SITE_TEST(closing_the_server_sends_what_was_written_and_closes_each_exchange),
    };
    return cmocka_run_group_tests_name("plain", tests, NULL, NULL) +
           cmocka_run_group_tests_name("TLS", tests, site_secure, site_forget_keys);
}
