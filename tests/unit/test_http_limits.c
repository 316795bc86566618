/* No client makes the HTTP server hold more, or wait longer, than its limits say. */
#include "tests/support/http_rig.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define IDLE_MS 60000 /* the default */
#define GET "GET / HTTP/1.1\r\n\r\n"
#define POST "POST / HTTP/1.1\r\n"
#define DONE "HTTP/1.1 204 No Content\r\n\r\n"
#define MORE_THAN_SOCKETS_HOLD (64 * MIB)

static uint64_t clock_ms = 1;

/* libuv calls this one, so its time passes only when a test says so. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved ones */
int clock_gettime(clockid_t clock, struct timespec *now) {
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)
        return syscall(SYS_clock_gettime, clock, now);
    *now = (struct timespec){clock_ms / 1000, clock_ms % 1000 * 1000000};
    return 0;
}

static void pass_time(uint64_t ms) {
    site_settle();
    clock_ms += ms;
    site_settle();
}

static void answer(struct visit *visit) {
    http_reply(visit->exchange, 204, NULL, LITERAL(""));
}

static void hold_body(struct visit *visit) {
    visit->room = 0;
}

/* ---- Back-pressure. ---- */

static void a_body_that_is_held_back_stalls_only_its_sender(void **state) {
    (void)state;
    site.on_visit = hold_body;
    struct caller *sender = caller_dial(POST "Content-Length: 67108864\r\n\r\n");
    struct visit *visit = visit_next();
    caller_send(sender, site_noise(MORE_THAN_SOCKETS_HOLD));
    pass_time(10 * IDLE_MS);
    assert_true(sender->unsent.len && visit->exchange);

    site.on_visit = answer;
    caller_expect(caller_dial(GET), DONE);
    for (size_t room = 1; room < MIB; room *= 3) {
        visit_allow(visit, room);
        UNTIL(!visit->room);
    }
    visit_allow(visit, SIZE_MAX);
    visit_expect_body(visit, site_noise(MORE_THAN_SOCKETS_HOLD));
    assert_in_range(visit->largest_offer, 1, 256 * KIB);
}

static void a_client_that_does_not_read_shows_as_backlog_until_it_does(void **state) {
    (void)state;
    struct caller *caller = caller_dial(GET);
    struct visit *visit = visit_next();
    struct bytes body = site_noise(MORE_THAN_SOCKETS_HOLD);
    http_begin(visit->exchange, 200, HTTP_HEADERS({"Content-Length", "67108864"}));
    caller_expect(caller, "HTTP/1.1 200 OK\r\nContent-Length: 67108864\r\n\r\n");
    caller->is_deaf = true;
    http_write(visit->exchange, body);
    pass_time(10 * IDLE_MS);
    assert_true(http_backlog(visit->exchange) && !visit->drains);

    caller->is_deaf = false;
    UNTIL(caller->heard.len - caller->taken_bytes == body.len);
    assert_true(!http_backlog(visit->exchange) && visit->drains == 1);
    assert_int_equal(memcmp(caller->heard.memory + caller->taken_bytes, body.data, body.len), 0);
}

static void a_client_that_does_not_take_its_reply_gets_no_other_and_is_dropped(void **state) {
    (void)state;
    struct caller *caller = caller_dial(GET GET);
    struct visit *visit = visit_next();
    caller->is_deaf = true;
    http_reply(visit->exchange, 200, NULL, site_noise(MORE_THAN_SOCKETS_HOLD));
    for (int i = 0; i < 5; i++) pass_time(IDLE_MS); /* the kernel may take a little more at first */
    caller->is_deaf = false;
    UNTIL(caller->has_ended);
    assert_true(caller->heard.len < MORE_THAN_SOCKETS_HOLD);
    assert_int_equal(site.visit_count, 1);
}

/* ---- Clients who leave. ---- */

static void a_client_that_leaves_is_noticed_at_every_stage(void **state) {
    (void)state;
    const char *requests[] = {GET, GET GET, POST "Content-Length: 9\r\n\r\npart"};
    for (size_t i = 0; i < 4 * COUNT_OF(requests); i++) {
        bool is_held = i & 1, is_answered = i & 2;
        site.on_visit = is_held ? hold_body : NULL;
        struct caller *caller = caller_dial(requests[i / 4]);
        struct visit *visit = visit_next();
        caller->is_deaf = true;
        if (is_answered) {
            http_begin(visit->exchange, 200, NULL);
            http_write(visit->exchange, site_noise(8 * MIB));
            site_settle();
        }
        caller_leave(caller);
        UNTIL(!visit->exchange);
        assert_int_equal(visit->body_ends, i / 4 < 2);
    }
}

static void writing_to_a_client_that_has_just_left_raises_no_signal(void **state) {
    (void)state;
    struct caller *caller = caller_dial(GET);
    struct visit *visit = visit_next();
    caller_leave(caller);
    http_reply(visit->exchange, 200, NULL, site_noise(8 * MIB));
    UNTIL(!visit->exchange);
}

/* ---- Sizes. ---- */

static struct caller *dial_with_head_of(int len) {
    AUTO_FREE char *head = NULL;
    assert_int_equal(asprintf(&head, "GET / HTTP/1.1\r\nA: %0*d\r\n\r\n", len - 23, 0), len);
    return caller_dial(head);
}

static void a_head_may_be_as_long_as_the_limit_and_no_longer(void **state) {
    (void)state;
    site.on_visit = answer;
    caller_expect(dial_with_head_of(64 * KIB), DONE);
    caller_expect_refusal(dial_with_head_of(64 * KIB + 1), 431, "longer than 65536 bytes");
    site_reopen((struct http_server_options){.max_head_bytes = 100});
    caller_expect(dial_with_head_of(100), DONE);
    caller_expect_refusal(dial_with_head_of(MIB), 431, "shorten its URL and headers");
}

static void endless_trailers_and_chunk_extensions_are_refused(void **state) {
    (void)state;
    const char *starts[] = {"0\r\nA: ", "1;a="};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        AUTO_FREE char *request = NULL;
        assert_true(asprintf(&request, POST "Transfer-Encoding: chunked\r\n\r\n%s%01000000d", starts[i], 0) >
                    0);
        caller_expect_refusal(caller_dial(request), 431, "longer than 65536 bytes");
    }
}

/* ---- Time. ---- */

static void a_connection_is_kept_for_the_idle_time_after_each_request(void **state) {
    (void)state;
    site.on_visit = answer;
    struct caller *silent = caller_dial(""), *caller = caller_dial("");
    for (int i = 0; i < 3; i++) {
        pass_time(IDLE_MS - 1);
        caller_say(caller, GET);
        caller_expect(caller, DONE);
    }
    caller_expect_end(silent);
    pass_time(IDLE_MS);
    caller_expect_end(caller);
}

static void a_trickling_head_gains_no_time(void **state) {
    (void)state;
    struct caller *caller = caller_dial("GET / HTTP/1.1\r\n");
    for (int i = 0; i < 4; i++) {
        assert_false(caller->has_ended);
        caller_say(caller, "A: b\r\n");
        pass_time(IDLE_MS / 4);
    }
    caller_expect_refusal(caller, 408, "within 60 s");
}

static void a_body_may_be_slow_but_may_not_stop(void **state) {
    (void)state;
    struct caller *caller = caller_dial(POST "Content-Length: 9\r\n\r\n");
    struct visit *visit = visit_next();
    for (size_t len = 1; len < 4; len++) {
        pass_time(IDLE_MS - 1);
        caller_say(caller, "x");
        UNTIL(visit->body.len == len);
    }
    pass_time(IDLE_MS);
    caller_expect_refusal(caller, 408, "within 60 s");
    assert_true(!visit->exchange && !visit->body_ends);
}

static void a_reply_may_take_any_time(void **state) {
    (void)state;
    struct caller *caller = caller_dial(GET);
    struct visit *visit = visit_next();
    pass_time(100 * IDLE_MS);
    answer(visit);
    caller_expect(caller, DONE);
}

/* ---- Connections. ---- */

static void at_the_limit_the_longest_unused_connection_makes_room(void **state) {
    (void)state;
    site_reopen((struct http_server_options){.max_connections = 2});
    site.on_visit = answer;
    struct caller *callers[3];
    for (size_t i = 0; i < COUNT_OF(callers); i++) caller_expect(callers[i] = caller_dial(GET), DONE);
    caller_expect_end(callers[0]);
    caller_say(callers[1], GET);
    caller_expect(callers[1], DONE);
}

static void callers_with_no_whole_head_make_room_oldest_first(void **state) {
    (void)state;
    site_reopen((struct http_server_options){.max_connections = 3});
    const char *starts[] = {"GET / HT", "", "GET / HTTP/1.1\r\n"};
    struct caller *idlers[COUNT_OF(starts)];
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        idlers[i] = caller_dial(starts[i]);
        site_settle();
    }
    caller_say(idlers[0], "TP");
    site_settle();
    for (size_t i = 0; i < 2; i++) {
        caller_dial(GET);
        visit_next();
        caller_expect_end(idlers[i]);
    }
    site.on_visit = answer;
    caller_say(idlers[2], "\r\n");
    caller_expect(idlers[2], DONE);
}

static void past_the_limit_callers_are_told_503_and_the_others_go_on(void **state) {
    (void)state;
    site_reopen((struct http_server_options){.max_connections = 1});
    struct caller *served = caller_dial(GET);
    struct visit *visit = visit_next();
    for (int i = 0; i < 100; i++) {
        struct caller *surplus = caller_dial(GET);
        caller_expect_refusal(surplus, 503, "its limit of 1 connections");
        assert_non_null(strstr((char *)surplus->heard.memory, "\r\nRetry-After: 1\r\n"));
        caller_leave(surplus);
    }
    answer(visit);
    caller_expect(served, DONE);
    site.on_visit = answer;
    caller_expect(caller_dial(GET), DONE);
}

static void silent_callers_past_the_limit_are_few_and_soon_dropped(void **state) {
    (void)state;
    site_reopen((struct http_server_options){.max_connections = 1});
    caller_dial(GET);
    visit_next();
    for (int i = 0; i < 64; i++) caller_dial("");
    struct caller *last = caller_dial(GET);
    pass_time(1000);
    assert_int_equal(last->heard.len, 0);
    pass_time(1000);
    pass_time(100);
    caller_expect_refusal(last, 503, "try again shortly");
}

static void without_descriptors_a_caller_waits_and_the_loop_sleeps(void **state) {
    (void)state;
    site.on_visit = answer;
    int first_free = open("/dev/null", O_RDONLY);
    close(first_free);
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){first_free + 1, usual.rlim_max});
    struct caller *caller = caller_dial(GET);
    pass_time(100);
    setrlimit(RLIMIT_NOFILE, &usual);
    assert_int_equal(site.visit_count, 0);
    pass_time(100);
    caller_expect(caller, DONE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SITE_TEST(a_body_that_is_held_back_stalls_only_its_sender),
        SITE_TEST(a_client_that_does_not_read_shows_as_backlog_until_it_does),
        SITE_TEST(a_client_that_does_not_take_its_reply_gets_no_other_and_is_dropped),
        SITE_TEST(a_client_that_leaves_is_noticed_at_every_stage),
        SITE_TEST(writing_to_a_client_that_has_just_left_raises_no_signal),
        SITE_TEST(a_head_may_be_as_long_as_the_limit_and_no_longer),
        SITE_TEST(endless_trailers_and_chunk_extensions_are_refused),
        SITE_TEST(a_connection_is_kept_for_the_idle_time_after_each_request),
        SITE_TEST(a_trickling_head_gains_no_time),
        SITE_TEST(a_body_may_be_slow_but_may_not_stop),
        SITE_TEST(a_reply_may_take_any_time),
        SITE_TEST(at_the_limit_the_longest_unused_connection_makes_room),
        SITE_TEST(callers_with_no_whole_head_make_room_oldest_first),
        SITE_TEST(past_the_limit_callers_are_told_503_and_the_others_go_on),
        SITE_TEST(silent_callers_past_the_limit_are_few_and_soon_dropped),
        SITE_TEST(without_descriptors_a_caller_waits_and_the_loop_sleeps),
    };
    return cmocka_run_group_tests_name("plain", tests, NULL, NULL) +
           cmocka_run_group_tests_name("TLS", tests, site_secure, site_forget_keys);
}
