/* Data crosses a wire checksummed and, where it pays, compressed; neither can be turned on the receiver. */
#include "protocol/wire.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#define OFFSET 7000

static struct codec codec;
static struct wire wire = {.codec = &codec};
static struct message got;
static struct error err;
static uint8_t zeros[8 * MIB], noise[DATA_MAX_BYTES], packed[KIB];

static int make_noise(void **state) {
    (void)state;
    for (size_t i = 0; i < sizeof noise; i++) noise[i] = XXH64(&i, sizeof i, 0);
    return 0;
}

static int reset(void **state) {
    (void)state;
    wire_reset(&wire);
    codec_free(&codec);
    return 0;
}

/* Turns what the wire has sent into all that it has received. */
static int loop_back(void) {
    buffer_free(&wire.in);
    wire.in = wire.out;
    wire.out = (struct buffer){0};
    return wire_receive(&wire, &got, &err);
}

static void send_data(const uint8_t *data, size_t len) {
    struct message message = {MSG_DATA, 1,
                              .flow = {.lane = LANE_STDOUT, .offset = OFFSET, .bytes = {data, len}}};
    assert_int_equal(wire_send(&wire, &message, &err), 0);
}

/* Returns whether the bytes travelled compressed. */
static bool round_trip(const uint8_t *data, size_t len) {
    send_data(data, len);
    bool is_smaller = wire.out.len < len;
    assert_int_equal(loop_back(), 1);
    assert_int_equal(got.flow.bytes.len, len);
    assert_memory_equal(got.flow.bytes.data, data, len);
    return is_smaller;
}

static int receive_forged(struct flow flow) {
    struct message message = {MSG_DATA, 1, .flow = flow};
    assert_int_equal(frame_write(&wire.out, &message_vocabulary, &message, &err), 0);
    return loop_back();
}

/* With the checksum of the zeros that it claims to hold, so that only the unpacking can object. */
static int receive_packed(size_t packed_len, size_t claimed_len) {
    return receive_forged((struct flow){.bytes = {packed, packed_len},
                                        .unpacked_len = claimed_len,
                                        .checksum = XXH64(zeros, claimed_len, 0)});
}

static size_t pack_zeros(size_t at, size_t len) {
    size_t packed_len = ZSTD_compress(packed + at, sizeof packed - at, zeros, len, 1);
    assert_false(ZSTD_isError(packed_len));
    return at + packed_len;
}

static void assert_not_unpacked(int status) {
    assert_int_equal(status, -1);
    assert_string_equal(err.message, "compressed data does not unpack to its stated size");
    assert_in_range(codec.unpacked.capacity, 1, DATA_MAX_BYTES);
}

static void data_is_compressed_only_when_asked_and_when_it_pays(void **state) {
    (void)state;
    assert_false(round_trip(zeros, DATA_MAX_BYTES));
    wire.compress = true;
    assert_true(round_trip(zeros, DATA_MAX_BYTES));
    assert_false(round_trip(zeros, KIB));
    assert_false(round_trip(noise, DATA_MAX_BYTES));
}

static void compression_rests_after_a_miss_and_then_returns(void **state) {
    (void)state;
    wire.compress = true;
    round_trip(noise, 8 * KIB);
    int raw_frames = 0;
    while (raw_frames < 100 && !round_trip(zeros, 8 * KIB)) raw_frames++;
    assert_in_range(raw_frames, 1, 99);
}

static void no_flipped_bit_in_a_frame_passes_as_other_data(void **state) {
    (void)state;
    uint8_t text[4 * KIB];
    for (size_t i = 0; i < sizeof text; i++) text[i] = noise[i % 50];
    for (int compress = 0; compress < 2; compress++) {
        size_t len = compress ? sizeof text : 100, refused = 0;
        for (size_t bit = 0, bits = 1; bit < bits; bit++) {
            wire.compress = compress;
            send_data(text, len);
            bits = 8 * wire.out.len;
            wire.out.memory[bit / 8] ^= 1U << bit % 8;
            int status = loop_back();
            refused += status < 0;
            if (status <= 0 || got.type != MSG_DATA) continue;
            assert_true(got.flow.offset == OFFSET && got.flow.bytes.len == len);
            assert_memory_equal(got.flow.bytes.data, text, len);
        }
        assert_true(refused >= 8 * 50);
    }
}

static void the_checksum_is_xxh64_seeded_with_the_offset(void **state) {
    (void)state;
    struct flow flow = {.offset = OFFSET, .bytes = {noise, 100}, .checksum = XXH64(noise, 100, OFFSET)};
    assert_int_equal(receive_forged(flow), 1);
    flow.offset++;
    assert_int_equal(receive_forged(flow), -1);
    assert_int_equal(err.code, EBADMSG);
}

static void empty_and_oversized_data_is_refused_before_allocation(void **state) {
    (void)state;
    const struct flow cases[] = {
        {.bytes = {zeros, 0}},
        {.bytes = {zeros, DATA_MAX_BYTES + 1}},
        {.bytes = {packed, pack_zeros(0, DATA_MAX_BYTES + 1)}, .unpacked_len = DATA_MAX_BYTES + 1},
        {.bytes = {packed, 9}, .unpacked_len = UINT64_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(receive_forged(cases[i]), -1);
        assert_non_null(strstr(err.message, "empty or over the limit"));
        assert_true(!codec.unpacked.memory && !codec.decompressor);
    }
}

static void packed_data_must_be_one_frame_of_its_stated_size(void **state) {
    (void)state;
    size_t len = pack_zeros(0, 5000);
    assert_not_unpacked(receive_packed(len, 4999));
    assert_not_unpacked(receive_packed(len, 5001));
    assert_not_unpacked(receive_packed(len - 1, 5000));
    assert_not_unpacked(receive_packed(pack_zeros(len, 5000), 10000));
    assert_int_equal(receive_packed(len, 5000), 1);
}

static void a_zstd_bomb_gets_no_more_room_than_it_stated(void **state) {
    (void)state;
    assert_not_unpacked(receive_packed(pack_zeros(0, sizeof zeros), DATA_MAX_BYTES));
}

static void a_huge_zstd_window_costs_nothing(void **state) {
    (void)state;
    /* No content size, a window of 1 GiB, and one last block of 100 zeros. */
    static const uint8_t frame[] = {0x28, 0xb5, 0x2f, 0xfd, 0x00, 0xa0, 0x23, 0x03, 0x00, 0x00};
    memcpy(packed, frame, sizeof frame);
    assert_int_equal(receive_packed(sizeof frame, 100), 1);
    assert_in_range(ZSTD_sizeof_DCtx(codec.decompressor), 1, MIB);
}

static void old_zstd_formats_are_refused(void **state) {
    (void)state;
    /* Version 0.7: one raw block of 3 zeros, and the end mark. */
    static const uint8_t frame[] = {0x27, 0xb5, 0x2f, 0xfd, 0x00, 0x00, 0x40, 0, 3, 0, 0, 0, 0xc0, 0, 0};
    memcpy(packed, frame, sizeof frame);
    assert_not_unpacked(receive_packed(sizeof frame, 3));
}

static void a_reset_forgets_half_a_frame(void **state) {
    (void)state;
    send_data(noise, WIRE_BACKLOG_BYTES);
    assert_false(wire_has_room(&wire));
    buffer_append(&wire.in, wire.out.memory, 100);
    assert_int_equal(wire_receive(&wire, &got, &err), 0);
    wire_reset(&wire);
    assert_true(wire_has_room(&wire) && wire.in.len == 0);
    round_trip(noise, 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(data_is_compressed_only_when_asked_and_when_it_pays, reset),
        cmocka_unit_test_teardown(compression_rests_after_a_miss_and_then_returns, reset),
        cmocka_unit_test_teardown(no_flipped_bit_in_a_frame_passes_as_other_data, reset),
        cmocka_unit_test_teardown(the_checksum_is_xxh64_seeded_with_the_offset, reset),
        cmocka_unit_test_teardown(empty_and_oversized_data_is_refused_before_allocation, reset),
        cmocka_unit_test_teardown(packed_data_must_be_one_frame_of_its_stated_size, reset),
        cmocka_unit_test_teardown(a_zstd_bomb_gets_no_more_room_than_it_stated, reset),
        cmocka_unit_test_teardown(a_huge_zstd_window_costs_nothing, reset),
        cmocka_unit_test_teardown(old_zstd_formats_are_refused, reset),
        cmocka_unit_test_teardown(a_reset_forgets_half_a_frame, reset),
    };
    return cmocka_run_group_tests(tests, make_noise, NULL);
}
