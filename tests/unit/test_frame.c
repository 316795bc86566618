/* Frames read as docs/protocol.md says, and what breaks a limit costs no memory. */
#include "protocol/base/cleanup.h"
#include "protocol/message.h"
#include "protocol/record.h"
#include <endian.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define LITERAL(text) ((struct bytes){(const uint8_t *)(text), sizeof(text) - 1})

/* [ping, 0, {"x": and then one value, which is thus two deep and the sixth in its frame. */
#define BEFORE_UNKNOWN_FIELD "\x93\x02\x00\x81\xa1x"
#define VALUES_UP_TO_UNKNOWN_FIELD 6

static struct frame_reader reader;
static struct buffer in;
static struct message got;
static struct error err;

static int forget(void **state) {
    (void)state;
    frame_reader_free(&reader);
    buffer_free(&in);
    return 0;
}

static int read_next(void) {
    return frame_read(&reader, &in, &message_vocabulary, &got, &err);
}

static void append_be32(size_t number) {
    buffer_append(&in, &(uint32_t){htobe32(number)}, sizeof(uint32_t));
}

/* Starts afresh with one frame: `head`, then `filler` so many times. */
static int read_padded(struct bytes head, uint8_t filler, size_t count) {
    forget(NULL);
    append_be32(head.len + count);
    buffer_append(&in, head.data, head.len);
    memset(buffer_reserve(&in, count), filler, count);
    in.len += count;
    return read_next();
}

static int read_body(struct bytes body) {
    return read_padded(body, 0, 0);
}

/* The unknown field holds a value with a 32-bit count, and that many zero bytes. */
static int read_counted(uint8_t tag, size_t count) {
    uint8_t head[] = BEFORE_UNKNOWN_FIELD "tnnnn";
    head[sizeof head - 6] = tag;
    memcpy(head + sizeof head - 5, &(uint32_t){htobe32(count)}, sizeof(uint32_t));
    return read_padded(LITERAL(head), 0, count);
}

static void assert_refused(int status, const char *words) {
    assert_int_equal(status, -1);
    if (!strstr(err.message, words)) fail_msg("\"%s\" lacks \"%s\"", err.message, words);
}

static void assert_refused_before_allocation(int status, const char *words) {
    assert_refused(status, words);
    assert_null(reader.zone);
}

static void write_frame(const struct message *message) {
    assert_int_equal(frame_write(&in, &message_vocabulary, message, &err), 0);
}

static void the_documented_example_is_what_is_written_and_read(void **state) {
    (void)state;
    AUTO_FCLOSE FILE *page = fopen("docs/protocol.md", "re");
    assert_non_null(page);
    char line[256] = "";
    while (!strstr(line, "    00 00 00 ")) assert_non_null(fgets(line, sizeof line, page));
    uint8_t example[sizeof line];
    size_t len = 0;
    for (char *at = line; *at != '\n';) example[len++] = strtoul(at, &at, 16);

    write_frame(&(struct message){MSG_CREDIT, 1, .flow = {.lane = 1, .offset = 65536}});
    assert_int_equal(in.len, len);
    assert_memory_equal(buffer_bytes(&in).data, example, len);
    assert_int_equal(read_next(), 1);
    assert_true(got.type == MSG_CREDIT && got.stream == 1 && got.flow.lane == 1 && got.flow.offset == 65536);
}

static void frames_split_at_any_byte_come_out_whole_and_on_time(void **state) {
    (void)state;
    write_frame(&(struct message){MSG_EXIT, 3, .exit = {.message = "first"}});
    size_t first_len = in.len;
    write_frame(&(struct message){MSG_EXIT, 5, .exit = {.message = "second"}});
    AUTO(buffer_free) struct buffer both = in;
    in = (struct buffer){0};

    for (size_t split = 0; split < both.len; split++) {
        buffer_append(&in, both.memory, split);
        assert_int_equal(read_next(), split >= first_len);
        if (split >= first_len) assert_int_equal(read_next(), 0);
        buffer_append(&in, both.memory + split, both.len - split);
        if (split < first_len) assert_int_equal(read_next(), 1);
        assert_string_equal(got.exit.message, "first");
        assert_int_equal(read_next(), 1);
        assert_string_equal(got.exit.message, "second");
        assert_int_equal(in.len, 0);
    }
}

/* Sets a member to a value that no other field has, or with `is_check` asserts that it holds that. */
static void visit_member(void *member, enum field_kind kind, size_t serial, bool is_check) {
    static const char text[] = "\xff\n any bytes but NUL, and enough of them";
    static const char *const texts[] = {"", "two", NULL};
    static const uint64_t values[] = {0, UINT64_MAX};
    union any {
        bool flag;
        uint64_t number;
        const char *text, *const *texts;
        struct bytes bytes;
        struct numbers numbers;
    } *any = member;
    const char *own = text + serial;
    switch (kind) {
    case FIELD_FLAG:
        if (!is_check) *(bool *)member = true;
        assert_true(*(bool *)member);
        break;
    case FIELD_NUMBER:
    case FIELD_SIGNED:
        if (!is_check) any->number = UINT64_MAX - serial;
        assert_int_equal(any->number, UINT64_MAX - serial);
        break;
    case FIELD_TEXT:
        if (!is_check) any->text = own;
        assert_string_equal(any->text, own);
        break;
    case FIELD_TEXTS:
        if (!is_check) any->texts = texts;
        assert_true(!any->texts[0][0] && !strcmp(any->texts[1], "two") && !any->texts[2]);
        break;
    case FIELD_BYTES:
        if (!is_check) any->bytes = (struct bytes){(const uint8_t *)own, strlen(own) + 1};
        assert_int_equal(any->bytes.len, strlen(own) + 1);
        assert_memory_equal(any->bytes.data, own, any->bytes.len);
        break;
    case FIELD_NUMBERS:
        if (!is_check) any->numbers = (struct numbers){values, COUNT_OF(values)};
        assert_int_equal(any->numbers.count, COUNT_OF(values));
        assert_memory_equal(any->numbers.values, values, sizeof values);
        break;
    }
}

static void visit_fields(const struct field *fields, uint64_t *frame, bool is_check) {
    for (size_t i = 0; fields && fields[i].name; i++)
        visit_member((char *)(frame + 2) + fields[i].offset, fields[i].kind, i, is_check);
}

static void every_field_of_every_type_survives_a_round_trip(void **state) {
    (void)state;
    const struct vocabulary *vocabularies[] = {&message_vocabulary, &record_vocabulary};
    for (size_t i = 0; i < COUNT_OF(vocabularies); i++) {
        for (uint64_t type = 1; type < vocabularies[i]->types; type++) {
            uint64_t sent[64] = {type, UINT64_MAX}, received[64];
            visit_fields(vocabularies[i]->fields[type], sent, false);
            assert_int_equal(frame_write(&in, vocabularies[i], sent, &err), 0);
            assert_int_equal(frame_read(&reader, &in, vocabularies[i], received, &err), 1);
            assert_true(received[0] == type && received[1] == UINT64_MAX);
            visit_fields(vocabularies[i]->fields[type], received, true);
        }
    }
}

static void absent_and_nil_fields_read_as_empty(void **state) {
    (void)state;
    memset(&got, 0xff, sizeof got);
    assert_int_equal(read_body(LITERAL("\x93\x05\x01\x82\xa4user\xc0\xa6window\xc0")), 1);
    assert_string_equal(got.start.user, "");
    assert_string_equal(got.start.path, "");
    assert_null(got.start.argv[0]);
    assert_true(got.start.window == 0 && !got.start.input);
}

static void unknown_fields_and_extra_elements_are_skipped(void **state) {
    (void)state;
    assert_int_equal(read_body(LITERAL("\x94\x08\x01\x84\xa2pi\x01\xa4pidx\x91\xc3\x07\x02\xa3pid\x2a\xa1z")),
                     1);
    assert_int_equal(got.started.pid, 42);
}

static void a_value_of_any_msgpack_kind_can_be_skipped_but_not_cut(void **state) {
    (void)state;
#define CASE(value) LITERAL(BEFORE_UNKNOWN_FIELD value)
    /* clang-format off */
    const struct bytes cases[] = {
        CASE("\x7f"), CASE("\xe0"), CASE("\xc0"), CASE("\xc2"), CASE("\xb1.seventeen bytes."),
        CASE("\xc4\1."), CASE("\xc5\0\1."), CASE("\xc6\0\0\0\1."),
        CASE("\xc7\1t."), CASE("\xc8\0\1t."), CASE("\xc9\0\0\0\1t."), CASE("\xca...."), CASE("\xcb........"),
        CASE("\xcc."), CASE("\xcd.."), CASE("\xce...."), CASE("\xcf........"),
        CASE("\xd0."), CASE("\xd1.."), CASE("\xd2...."), CASE("\xd3........"),
        CASE("\xd4t."), CASE("\xd5t.."), CASE("\xd6t...."), CASE("\xd7t........"), CASE("\xd8t.sixteen bytes.."),
        CASE("\xd9\1."), CASE("\xda\0\1."), CASE("\xdb\0\0\0\1."),
        CASE("\xdc\0\1."), CASE("\xdd\0\0\0\1."), CASE("\xde\0\1kv"), CASE("\xdf\0\0\0\1kv"),
    };
    /* clang-format on */
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(read_body(cases[i]), 1);
        for (size_t len = 0; len < cases[i].len; len++)
            assert_refused_before_allocation(read_body((struct bytes){cases[i].data, len}), "in the middle");
        assert_refused_before_allocation(read_padded(cases[i], 0, 1), "bytes after");
    }
}

static void an_unknown_type_reads_as_type_zero(void **state) {
    (void)state;
    assert_int_equal(read_padded(LITERAL("\x93\xcf\0\0\0\1\0\0\0\x09\x03"), 0x80, 1), 1);
    assert_true(got.type == MSG_UNKNOWN && got.stream == 3);
    assert_int_equal(read_body((struct bytes){(const uint8_t[]){0x93, MSG_COUNT, 0, 0x80}, 4}), 1);
    assert_int_equal(got.type, MSG_UNKNOWN);
}

static void a_value_of_another_shape_is_no_frame(void **state) {
    (void)state;
    const struct bytes cases[] = {LITERAL("\x80"),
                                  LITERAL("\x92\x02\x00"),
                                  LITERAL("\x93\xff\x00\x80"),
                                  LITERAL("\x93\x02\xc0\x80"),
                                  LITERAL("\x93\x02\x00\x90"),
                                  CASE("\xc1")};
    for (size_t i = 0; i < COUNT_OF(cases); i++) assert_refused(read_body(cases[i]), "is not [type");
}

static void a_field_of_the_wrong_kind_is_refused_by_name(void **state) {
    (void)state;
#define HELLO_WITH(field) LITERAL("\x93\x01\x00\x81" field)
    assert_refused(read_body(HELLO_WITH("\xa7version\xff")), "\"version\"");
    assert_refused(read_body(HELLO_WITH("\xa6secret\x01")), "\"secret\"");
    assert_refused(read_body(HELLO_WITH("\xa8hostname\xa3x\0y")), "\"hostname\"");
    assert_refused(read_body(HELLO_WITH("\xa4jobs\x92\x01\xa0")), "\"jobs\"");
    assert_refused(read_body(HELLO_WITH("\250compress\x01")), "\"compress\"");
    assert_refused(read_body(HELLO_WITH("\254capabilities\x91\x01")), "\"capabilities\"");
}

static void an_oversized_frame_is_refused_from_its_header_alone(void **state) {
    (void)state;
    assert_int_equal(read_counted(0xc6, FRAME_MAX_BYTES - LITERAL(BEFORE_UNKNOWN_FIELD "tnnnn").len), 1);
    forget(NULL);
    append_be32(FRAME_MAX_BYTES + 1);
    assert_refused_before_allocation(read_next(), "over the limit");
}

static void too_many_values_are_refused_before_allocation(void **state) {
    (void)state;
    size_t most = FRAME_MAX_VALUES - VALUES_UP_TO_UNKNOWN_FIELD;
    assert_int_equal(read_counted(0xdd, most), 1);
    assert_refused_before_allocation(read_counted(0xdd, most + 1), "values");
    assert_refused_before_allocation(read_body(CASE("\xdd\xff\xff\xff\xff")), "values");
    assert_refused_before_allocation(read_body(CASE("\xdf\x80\0\0\0")), "values");
    assert_refused_before_allocation(read_body(CASE("\xdd\0\1\0\0")), "in the middle");
    assert_refused_before_allocation(read_body(CASE("\xc9\xff\xff\xff\xff")), "in the middle");
}

static void deep_nesting_is_refused_before_allocation(void **state) {
    (void)state;
    assert_int_equal(read_body(CASE("\x91\x91\x91\x91\x91\x91\x00")), 1);
    assert_refused_before_allocation(read_body(CASE("\x91\x91\x91\x91\x91\x91\x91\x00")), "nested");
    assert_refused_before_allocation(read_padded(CASE(""), 0x91, MIB), "nested");
}

static void a_write_over_a_limit_leaves_the_queue_as_it_was(void **state) {
    (void)state;
    AUTO_FREE uint64_t *zeros = calloc(1, FRAME_MAX_BYTES);
    const struct hello too_much[] = {{.entropy = {(const uint8_t *)zeros, FRAME_MAX_BYTES}},
                                     {.jobs = {zeros, FRAME_MAX_VALUES}}};
    for (size_t i = 0; i < COUNT_OF(too_much); i++) {
        write_frame(&(struct message){.type = MSG_PING});
        struct message hello = {MSG_HELLO, .hello = too_much[i]};
        assert_refused(frame_write(&in, &message_vocabulary, &hello, &err), "over the limit");
        assert_int_equal(read_next(), 1);
        assert_true(got.type == MSG_PING && in.len == 0);
    }
}

static void versions_agree_only_where_their_ranges_meet(void **state) {
    (void)state;
    struct hello hello = {.version = PROTOCOL_VERSION + 5, .oldest = PROTOCOL_VERSION};
    assert_int_equal(hello_check_version(&hello, &err), 0);
    hello.oldest++;
    assert_refused(hello_check_version(&hello, &err), "speaks versions");
    assert_refused(hello_check_version(&(struct hello){0}, &err), "speaks versions 0 to 0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_documented_example_is_what_is_written_and_read, forget),
        cmocka_unit_test_teardown(frames_split_at_any_byte_come_out_whole_and_on_time, forget),
        cmocka_unit_test_teardown(every_field_of_every_type_survives_a_round_trip, forget),
        cmocka_unit_test_teardown(absent_and_nil_fields_read_as_empty, forget),
        cmocka_unit_test_teardown(unknown_fields_and_extra_elements_are_skipped, forget),
        cmocka_unit_test_teardown(a_value_of_any_msgpack_kind_can_be_skipped_but_not_cut, forget),
        cmocka_unit_test_teardown(an_unknown_type_reads_as_type_zero, forget),
        cmocka_unit_test_teardown(a_value_of_another_shape_is_no_frame, forget),
        cmocka_unit_test_teardown(a_field_of_the_wrong_kind_is_refused_by_name, forget),
        cmocka_unit_test_teardown(an_oversized_frame_is_refused_from_its_header_alone, forget),
        cmocka_unit_test_teardown(too_many_values_are_refused_before_allocation, forget),
        cmocka_unit_test_teardown(deep_nesting_is_refused_before_allocation, forget),
        cmocka_unit_test_teardown(a_write_over_a_limit_leaves_the_queue_as_it_was, forget),
        cmocka_unit_test_teardown(versions_agree_only_where_their_ranges_meet, forget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
