/* A runner's output comes apart into the same text and messages wherever it is split. */
#include "host/broker/cells/splitter.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/macros.h"
#include "protocol/base/utf8.h"
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define MARK "\xff\xfekiln\xfe"
#define WHOLE(fields) MARK "3" fields "\xff"
#define FIRST(fields) MARK "1" fields "\xff"
#define MIDDLE(fields) MARK "0" fields "\xff"
#define LAST(fields) MARK "2" fields "\xff"
#define BAD "\xef\xbf\xbd"
#define BYTES(literal) ((struct bytes){(const uint8_t *)(literal), sizeof(literal) - 1})
#define MOST_BYTES 12
#define SEEDS 200

/* Messages are shown in angle brackets. */
static void add_part(struct buffer *seen, const struct part *part) {
    if (part->kind == PART_TEXT) assert_int_equal(utf8_unfinished(part->bytes), 0);
    if (part->kind != PART_TEXT)
        buffer_append(seen, part->kind == PART_MESSAGE ? "<" : "<!", 1 + (part->kind == PART_TOO_LONG));
    if (part->bytes.len) buffer_append(seen, part->bytes.data, part->bytes.len);
    if (part->kind != PART_TEXT) buffer_append(seen, ">", 1);
}

static void assert_splits(struct bytes output, struct bytes expected) {
    for (unsigned short seed = 0; seed < SEEDS; seed++) {
        AUTO(splitter_free) struct splitter splitter = {0};
        AUTO(buffer_free) struct buffer seen = {0};
        unsigned short random[3] = {seed};
        struct part part;
        for (size_t at = 0, len; at < output.len; at += len) {
            len = 1 + (size_t)nrand48(random) % (1U + seed);
            len = MIN(len, output.len - at);
            assert_int_equal(splitter_feed(&splitter, (struct bytes){output.data + at, len}), 0);
            while (splitter_next(&splitter, MOST_BYTES, &part) > 0) add_part(&seen, &part);
        }
        assert_int_equal(seen.len, expected.len);
        assert_memory_equal(buffer_bytes(&seen).data, expected.data, expected.len);
    }
}

static void messages_come_out_from_among_the_text(void **state) {
    (void)state;
    assert_splits(BYTES("né\0€" WHOLE("a=1\0") WHOLE("") "😀\n"), BYTES("né\0€<a=1\0><>😀\n"));
}

static void another_writers_text_may_come_between_two_packets(void **state) {
    (void)state;
    assert_splits(BYTES(FIRST("a=\xe2") "x" MIDDLE("\x82") "y" LAST("\xac\0")), BYTES("xy<a=€\0>"));
}

static void half_a_message_spoils_no_other(void **state) {
    (void)state;
    assert_splits(BYTES(LAST("end\0") FIRST("a=") WHOLE("b=2\0") MIDDLE("x")), BYTES("<b=2\0>"));
}

static void a_message_past_the_limit_is_reported_and_not_kept(void **state) {
    (void)state;
    assert_splits(BYTES(FIRST("a=3456") LAST("789012\0") WHOLE("a=345678901\0")),
                  BYTES("<!><a=345678901\0>"));
}

static void bytes_that_are_neither_become_replacement_characters(void **state) {
    (void)state;
    assert_splits(BYTES("\xff\xfe-\xe2\x82" WHOLE("a=\xc0\0") MARK "9\xed\xa0\x80."),
                  BYTES(BAD BAD "-" BAD BAD "<a=" BAD "\0>" BAD BAD "kiln" BAD "9" BAD BAD BAD "."));
}

static void a_mark_with_no_end_holds_back_no_more_than_a_packet(void **state) {
    (void)state;
    AUTO(splitter_free) struct splitter splitter = {0};
    uint8_t output[4096];
    struct part part;
    memset(output, 'x', sizeof output);
    memcpy(output, MARK "3", sizeof MARK);
    assert_int_equal(splitter_feed(&splitter, (struct bytes){output, sizeof output - 1}), 0);
    assert_int_equal(splitter_next(&splitter, MIB, &part), 0);
    assert_int_equal(splitter_feed(&splitter, BYTES("x")), 0);
    assert_int_equal(splitter_next(&splitter, MIB, &part), 1);
    assert_int_equal(part.kind, PART_TEXT);
    assert_int_equal(splitter.undecided.len, 0);
}

static void a_field_is_found_by_its_whole_name_and_only_if_it_ends(void **state) {
    (void)state;
    struct bytes fields = BYTES("names=1\0name=a=b\0name=3\0value=cut");
    assert_string_equal(fields_get(fields, "name"), "a=b");
    assert_null(fields_get(fields, "value"));
    assert_null(fields_get((struct bytes){0}, "name"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_come_out_from_among_the_text),
        cmocka_unit_test(another_writers_text_may_come_between_two_packets),
        cmocka_unit_test(half_a_message_spoils_no_other),
        cmocka_unit_test(a_message_past_the_limit_is_reported_and_not_kept),
        cmocka_unit_test(bytes_that_are_neither_become_replacement_characters),
        cmocka_unit_test(a_mark_with_no_end_holds_back_no_more_than_a_packet),
        cmocka_unit_test(a_field_is_found_by_its_whole_name_and_only_if_it_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
