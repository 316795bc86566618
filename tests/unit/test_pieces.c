/* The framing of tunnels. */
#include "protocol/base/macros.h"
#include "protocol/pieces.h"
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static size_t frame(uint8_t *out, const char *const *texts) {
    size_t len = 0;
    for (; *texts; len += PIECE_HEAD_BYTES + strlen(*texts++)) {
        piece_write_head(out + len, strlen(*texts));
        memcpy(out + len + PIECE_HEAD_BYTES, *texts, strlen(*texts));
    }
    return len;
}

static void the_same_bytes_come_out_however_they_arrive_and_none_after_the_end(void **state) {
    (void)state;
    char long_text[301] = {[0 ... 299] = 'x'};
    for (size_t step = 1; step < 400; step++) {
        uint8_t framed[400], joined[400];
        size_t len = frame(framed, (const char *const[]){"a", long_text, "bc", "", "late", NULL}),
               joined_len = 0;
        struct piece_reader reader = {0};
        for (size_t at = 0; at < len; at += step) {
            assert_int_equal(reader.has_ended, at >= len - PIECE_HEAD_BYTES - strlen("late"));
            size_t got = pieces_join(&reader, framed + at, MIN(step, len - at));
            memcpy(joined + joined_len, framed + at, got);
            joined_len += got;
        }
        assert_true(reader.has_ended);
        assert_int_equal(joined_len, 303);
        assert_memory_equal(joined, "axx", 3);
        assert_memory_equal(joined + 300, "xbc", 3);
    }
}

static void the_greatest_length_takes_only_what_has_come(void **state) {
    (void)state;
    uint8_t bytes[] = {0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0};
    struct piece_reader reader = {0};
    assert_int_equal(pieces_join(&reader, bytes, sizeof bytes), 4);
    assert_false(reader.has_ended);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_same_bytes_come_out_however_they_arrive_and_none_after_the_end),
        cmocka_unit_test(the_greatest_length_takes_only_what_has_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
