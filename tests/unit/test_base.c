/* The helpers that all sides share keep their promises. */
#include "protocol/base/cleanup.h"
#include "protocol/base/error.h"
#include "protocol/base/io.h"
#include "protocol/base/list.h"
#include "protocol/base/ring.h"
#include "protocol/base/text.h"
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>

#include <cmocka.h>

static void assert_holds(struct bytes bytes, const char *text) {
    assert_int_equal(bytes.len, strlen(text));
    assert_memory_equal(bytes.data, text, bytes.len);
}

static void a_buffer_keeps_its_order_as_it_grows_and_moves(void **state) {
    (void)state;
    AUTO(buffer_free) struct buffer buffer = {0};
    uint8_t next_in = 0, next_out = 0;
    for (size_t round = 1; round < 400; round++) {
        for (size_t i = 0; i < round; i++, next_in++)
            assert_int_equal(buffer_append(&buffer, &next_in, 1), 0);
        size_t taken = round * 7 % (buffer.len + 1);
        for (size_t i = 0; i < taken; i++)
            assert_memory_equal(buffer_bytes(&buffer).data + i, &(uint8_t){next_out++}, 1);
        buffer_consume(&buffer, taken);
    }
    assert_int_equal((uint8_t)(next_out + buffer.len), next_in);
}

static void a_buffer_that_never_empties_stays_small(void **state) {
    (void)state;
    AUTO(buffer_free) struct buffer buffer = {0};
    buffer_append(&buffer, "x", 1);
    for (int i = 0; i < 100000; i++) {
        buffer_append(&buffer, "0123456789", 10);
        buffer_consume(&buffer, 10);
    }
    assert_holds(buffer_bytes(&buffer), "9");
    assert_in_range(buffer.capacity, 1, KIB);
}

static void a_buffer_refuses_a_size_that_would_wrap(void **state) {
    (void)state;
    AUTO(buffer_free) struct buffer buffer = {0};
    buffer_append(&buffer, "kept", 4);
    assert_null(buffer_reserve(&buffer, SIZE_MAX));
    assert_null(buffer_reserve(&buffer, SIZE_MAX - 7));
    assert_holds(buffer_bytes(&buffer), "kept");
}

static void a_ring_wraps_into_two_runs(void **state) {
    (void)state;
    AUTO(ring_free) struct ring ring = {.capacity = 8};
    ring_append(&ring, "abcdef", 6);
    ring_consume(&ring, 5);
    ring_append(&ring, "ghijklm", 7);
    assert_int_equal(ring_room(&ring), 0);
    assert_holds(ring_peek(&ring, 0), "fgh");
    assert_holds(ring_peek(&ring, 3), "ijklm");
    assert_int_equal(ring_peek(&ring, 8).len, 0);

    AUTO(buffer_free) struct buffer moved = {0};
    assert_int_equal(ring_move(&ring, &moved), 0);
    assert_holds(buffer_bytes(&moved), "fghijklm");
    assert_int_equal(ring_room(&ring), 8);
}

static void a_ring_takes_memory_on_first_use_even_after_a_free(void **state) {
    (void)state;
    AUTO(ring_free) struct ring ring = {.capacity = 4};
    for (int life = 0; life < 2; life++) {
        assert_int_equal(ring_append(&ring, "", 0), 0);
        assert_null(ring.memory);
        ring_append(&ring, "full", 4);
        assert_holds(ring_peek(&ring, 0), "full");
        ring_free(&ring);
    }
}

static void a_list_holds_a_node_once_and_lets_a_visit_remove_it(void **state) {
    (void)state;
    struct letter {
        char value;
        struct list node;
    } letters[] = {{.value = 'a'}, {.value = 'b'}, {.value = 'c'}};
    struct list first, second;
    list_init(&first);
    for (size_t i = 0; i < 5; i++) list_append(&first, &letters[i % 3].node);
    list_move(&first, &second);
    assert_true(list_is_empty(&first));

    char seen[8] = "", *end = seen;
    LIST_EACH (struct letter, letter, &second, node) {
        *end++ = letter->value;
        if (letter->value != 'b') list_remove(&letter->node);
    }
    assert_string_equal(seen, "abc");
    assert_ptr_equal(list_pop(&second), &letters[1].node);
    assert_null(list_pop(&second));
}

/* On the heap and of the exact size, so that the sanitizer sees one byte too many. */
static void escapes(const char *text, enum text_lines lines, size_t out_size, const char *expected) {
    AUTO_FREE char *out = malloc(out_size);
    text_escape(out, out_size, text, strlen(text), lines);
    assert_string_equal(out, expected);
}

static void escaping_keeps_printable_text_in_any_script(void **state) {
    (void)state;
    escapes("a é 語 🔥", TEXT_ONE_LINE, 64, "a é 語 🔥");
    escapes("a\nb\r", TEXT_KEEP_LINES, 64, "a\nb\\x0d");
}

static void escaping_disarms_controls_and_invalid_text(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\x1b[2J\n\x7f", "\\x1b[2J\\x0a\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},                                     /* a C1 control */
        {"\xe2\x80\xae\xe2\x80\xac", "\\xe2\\x80\\xae\\xe2\\x80\\xac"}, /* right to left, and back */
        {"\xc0\xaf", "\\xc0\\xaf"},                                     /* overlong */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},                            /* a surrogate */
        {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"},                   /* beyond Unicode */
        {"\xe8\xaa", "\\xe8\\xaa"},                                     /* cut short */
        {"\xe8!\xff", "\\xe8!\\xff"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) escapes(cases[i][0], TEXT_ONE_LINE, 64, cases[i][1]);
}

static void escaping_cuts_only_between_characters(void **state) {
    (void)state;
    static const char *const by_size[] = {"", "a", "a", "aé", "aé", "aé", "aé", "aé\\x07"};
    for (size_t i = 0; i < COUNT_OF(by_size); i++) escapes("aé\a", TEXT_ONE_LINE, i + 1, by_size[i]);
}

static void formatting_fails_where_it_would_cut(void **state) {
    (void)state;
    char out[4];
    assert_int_equal(text_format(out, sizeof out, "%d", 123), 0);
    assert_int_equal(text_format(out, sizeof out, "%d", 1234), -1);
    assert_int_equal(errno, ENAMETOOLONG);
}

static void a_key_counts_only_at_the_start_of_a_line(void **state) {
    (void)state;
    assert_int_equal(text_number_after("SwapCached: 1\nCached:  22 kB\n", "Cached:"), 22);
    assert_int_equal(text_number_after("SwapCached: 1\n", "Cached:"), 0);
}

static void a_long_context_never_pushes_out_the_cause(void **state) {
    (void)state;
    struct error err;
    errno = ENOSPC;
    error_format_errno(&err, "write %*s", (int)sizeof err.message, "name");
    assert_int_equal(err.code, ENOSPC);
    assert_string_equal(strchr(err.message, ':'), ": No space left on device");
}

static void loans_go_out_in_place_however_little_the_socket_takes(void **state) {
    (void)state;
    static uint8_t source[600 * KIB], arrived[sizeof source];
    unsigned short seed[3] = {7, 8, 9};
    for (size_t i = 0; i < sizeof source; i++) source[i] = (uint8_t)(nrand48(seed) >> 9);
    for (int round = 0; round < 200; round++) {
        int ends[2], room = 1 << (12 + round % 8);
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
        AUTO_CLOSE int ours = ends[0], theirs = ends[1];
        assert_int_equal(setsockopt(ours, SOL_SOCKET, SO_SNDBUF, &room, sizeof room), 0);

        AUTO(buffer_free) struct buffer out = {0};
        struct loans loans = {0};
        size_t len = 0, got = 0;
        for (int piece = 0; piece <= 2 * (round % (MAX_LOANS + 1)); piece++) {
            struct bytes bytes = {source + len, 1 + (size_t)nrand48(seed) % (piece % 2 ? 128 * KIB : 9000)};
            if (piece % 2)
                loans.each[loans.count++] = (struct loan){out.len, bytes};
            else
                assert_int_equal(buffer_append(&out, bytes.data, bytes.len), 0);
            len += bytes.len;
        }
        assert_int_equal(buffer_send_with(&out, &loans, ours), 0);
        for (ssize_t more; (more = recv(theirs, arrived + got, sizeof arrived - got, MSG_DONTWAIT)) > 0;
             got += (size_t)more)
            assert_int_equal(buffer_send(&out, ours), 0);
        assert_int_equal(got, len);
        assert_memory_equal(arrived, source, len);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loans_go_out_in_place_however_little_the_socket_takes),
        cmocka_unit_test(a_buffer_keeps_its_order_as_it_grows_and_moves),
        cmocka_unit_test(a_buffer_that_never_empties_stays_small),
        cmocka_unit_test(a_buffer_refuses_a_size_that_would_wrap),
        cmocka_unit_test(a_ring_wraps_into_two_runs),
        cmocka_unit_test(a_ring_takes_memory_on_first_use_even_after_a_free),
        cmocka_unit_test(a_list_holds_a_node_once_and_lets_a_visit_remove_it),
        cmocka_unit_test(escaping_keeps_printable_text_in_any_script),
        cmocka_unit_test(escaping_disarms_controls_and_invalid_text),
        cmocka_unit_test(escaping_cuts_only_between_characters),
        cmocka_unit_test(formatting_fails_where_it_would_cut),
        cmocka_unit_test(a_key_counts_only_at_the_start_of_a_line),
        cmocka_unit_test(a_long_context_never_pushes_out_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
