/* A lane loses and repeats no byte, whatever happens to its link, and refuses a peer that cheats. */
#include "protocol/lane.h"

#include "protocol/base/cleanup.h"
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define WINDOW 64
#define SEEDS 300
#define STEPS 2000
#define MOST_BYTES (STEPS * WINDOW)

static struct error err;

/* Both ends of a lane, steered as a guest and a host steer them, and the frames on their way between. */
static struct world {
    struct sender sender;
    struct receiver receiver;
    struct buffer to_receiver, to_sender;
    struct frame_reader reader;
    bool is_attached, has_reader;
    unsigned short random[3];

    uint64_t written, read, lost;
    uint64_t next_unread;          /* an offset */
    bool was_given_up[MOST_BYTES]; /* by the sender, for lack of a reader */
    bool has_arrived[MOST_BYTES];
} world;

static int end_world(void **state) {
    (void)state;
    ring_free(&world.sender.ring);
    ring_free(&world.receiver.ring);
    buffer_free(&world.to_receiver);
    buffer_free(&world.to_sender);
    frame_reader_free(&world.reader);
    return 0;
}

static int begin_world(void **state) {
    end_world(state);
    memset(&world, 0, sizeof world);
    world.sender.ring.capacity = world.receiver.ring.capacity = WINDOW;
    world.is_attached = world.has_reader = true;
    return 0;
}

static size_t up_to(size_t most) {
    return (size_t)nrand48(world.random) % (most + 1);
}

static uint8_t byte_at(uint64_t offset) {
    return offset * 0x9e3779b97f4a7c15 >> 56;
}

static void post(struct buffer *queue, const struct message *message) {
    assert_int_equal(frame_write(queue, &message_vocabulary, message, &err), 0);
}

static bool collect(struct buffer *queue, struct message *message) {
    return frame_read(&world.reader, queue, &message_vocabulary, message, &err) > 0;
}

static void must(int status) {
    if (status < 0) fail_msg("%s", err.message);
}

static void write_some(void) {
    struct sender *sender = &world.sender;
    if (sender->closed) return;
    if (!world.has_reader && ring_room(&sender->ring) == 0) {
        size_t len = up_to(WINDOW);
        memset(world.was_given_up + sender->start, true, len);
        sender_drop(sender, len);
    }
    for (size_t left = up_to(ring_room(&sender->ring)); left > 0; left--)
        must(ring_append(&sender->ring, &(uint8_t){byte_at(world.written++)}, 1));
}

static void read_some(void) {
    struct ring *ring = &world.receiver.ring;
    for (size_t left = up_to(ring->len); left > 0; left--, world.read++) {
        while (!world.has_arrived[world.next_unread]) {
            assert_true(world.next_unread < world.written && world.was_given_up[world.next_unread]);
            world.next_unread++;
        }
        assert_int_equal(ring_peek(ring, 0).data[0], byte_at(world.next_unread++));
        ring_consume(ring, 1);
    }
}

static void sender_speaks(void) {
    struct message message = {0};
    if (world.is_attached && world.has_reader && sender_next(&world.sender, &message))
        post(&world.to_receiver, &message);
}

static void receiver_speaks(void) {
    struct message message = {0};
    if (receiver_next(&world.receiver, &message)) post(&world.to_sender, &message);
}

static void sender_listens(void) {
    struct message message;
    if (!collect(&world.to_sender, &message)) return;
    if (message.type == MSG_CREDIT) must(sender_credit(&world.sender, message.flow.offset, &err));
    if (message.type == MSG_DETACH) world.has_reader = false;
    if (message.type != MSG_ATTACH) return;
    world.is_attached = world.has_reader = true;
    must(sender_rewind(&world.sender, message.attach.stdout_offset, &err));
}

static void receiver_listens(void) {
    struct message message;
    if (!collect(&world.to_receiver, &message)) return;
    must(receiver_accept(&world.receiver, &message, &err));
    memset(world.has_arrived + message.flow.offset, true, message.flow.bytes.len);
}

static void attach(void) {
    post(&world.to_sender, &(struct message){MSG_ATTACH, .attach.stdout_offset = world.receiver.received});
}

static void detach(void) {
    world.receiver.allows_gaps = true;
    post(&world.to_sender, &(struct message){.type = MSG_DETACH});
}

static void cut(void) {
    buffer_free(&world.to_receiver);
    buffer_free(&world.to_sender);
    world.is_attached = false;
    world.receiver.owes_credit = true;
    attach();
}

/* Returns how many bytes were lost. */
static uint64_t live_through(unsigned seed, void (*const *mishaps)(void), size_t mishap_count) {
    static void (*const steps[])(void) = {write_some,      read_some,      sender_speaks,
                                          receiver_speaks, sender_listens, receiver_listens};
    begin_world(NULL);
    world.random[1] = seed;
    for (int step = 0; step < STEPS; step++)
        (up_to(30) ? steps[up_to(COUNT_OF(steps) - 1)] : mishaps[up_to(mishap_count - 1)])();

    world.sender.closed = true;
    attach();
    for (int step = 0; !receiver_is_drained(&world.receiver); step++) {
        if (step == STEPS) fail_msg("the lane is stuck with seed %u", seed);
        steps[step % COUNT_OF(steps)]();
    }
    for (uint64_t offset = 0; offset < world.written; offset++) {
        world.lost += !world.has_arrived[offset];
        assert_true(world.has_arrived[offset] || world.was_given_up[offset]);
    }
    assert_true(world.written > WINDOW);
    assert_int_equal(world.receiver.dropped_bytes, world.lost);
    assert_int_equal(world.read + world.lost, world.written);
    return world.lost;
}

static void cuts_lose_and_repeat_no_byte(void **state) {
    (void)state;
    static void (*const mishaps[])(void) = {cut, attach};
    for (unsigned seed = 0; seed < SEEDS; seed++)
        assert_int_equal(live_through(seed, mishaps, COUNT_OF(mishaps)), 0);
}

static void what_is_lost_while_detached_is_counted_exactly(void **state) {
    (void)state;
    static void (*const mishaps[])(void) = {cut, attach, detach};
    uint64_t lost = 0;
    for (unsigned seed = 0; seed < SEEDS; seed++) lost += live_through(seed, mishaps, COUNT_OF(mishaps));
    assert_true(lost > 0);
}

static int offer(enum message_type type, uint64_t offset, size_t len) {
    static const uint8_t zeros[2 * WINDOW];
    struct message message = {type, .flow = {.offset = offset, .bytes = {zeros, len}}};
    return receiver_accept(&world.receiver, &message, &err);
}

static void breaks_a_rule(int status, const char *message) {
    assert_int_equal(status, -1);
    assert_string_equal(err.message, message);
}

static void room_is_not_credit_until_it_has_been_granted(void **state) {
    (void)state;
    struct message credit;
    breaks_a_rule(offer(MSG_DATA, 0, WINDOW + 1), "data beyond its credit");
    must(offer(MSG_DATA, 0, WINDOW));
    ring_consume(&world.receiver.ring, WINDOW / 4 - 1);
    assert_false(receiver_next(&world.receiver, &credit));
    ring_consume(&world.receiver.ring, 1);
    breaks_a_rule(offer(MSG_DATA, WINDOW, 1), "data beyond its credit");
    assert_true(receiver_next(&world.receiver, &credit));
    assert_int_equal(credit.flow.offset, WINDOW / 4);
    must(offer(MSG_DATA, WINDOW, WINDOW / 4));
}

static void bytes_out_of_place_are_refused(void **state) {
    (void)state;
    must(offer(MSG_DATA, 0, 10));
    breaks_a_rule(offer(MSG_DATA, 11, 1), "data skips some bytes");
    breaks_a_rule(offer(MSG_DATA, UINT64_MAX, 2), "data skips some bytes");
    breaks_a_rule(offer(MSG_END, 9, 0), "an end at the wrong offset");
    must(offer(MSG_END, 10, 0));
    breaks_a_rule(offer(MSG_DATA, 5, 6), "data after the end");
}

static void a_gap_needs_a_detach_and_an_offset_that_cannot_wrap(void **state) {
    (void)state;
    assert_int_equal(offer(MSG_GAP, 1, 0), -1);
    world.receiver.allows_gaps = true;
    assert_int_equal(offer(MSG_GAP, UINT64_MAX, 0), -1);
    must(offer(MSG_GAP, WINDOW, 0));
    breaks_a_rule(offer(MSG_DATA, WINDOW, 1), "data beyond its credit");
    must(offer(MSG_END, WINDOW, 0));
    assert_int_equal(offer(MSG_GAP, WINDOW + 1, 0), -1);
}

static void a_sender_refuses_offsets_beyond_its_bytes(void **state) {
    (void)state;
    must(ring_append(&world.sender.ring, "12345", 5));
    breaks_a_rule(sender_credit(&world.sender, 6, &err), "credit for bytes that were never sent");
    breaks_a_rule(sender_rewind(&world.sender, 6, &err), "attach beyond the end of the output");
    assert_int_equal(world.sender.ring.len, 5);
}

static void a_wide_window_is_sent_in_frames_of_legal_size(void **state) {
    (void)state;
    AUTO_FREE uint8_t *bytes = calloc(1, DATA_MAX_BYTES + 1);
    world.sender.ring.capacity = MIB;
    must(ring_append(&world.sender.ring, bytes, DATA_MAX_BYTES + 1));
    struct message message;
    assert_true(sender_next(&world.sender, &message) && message.flow.bytes.len == DATA_MAX_BYTES);
    assert_true(sender_next(&world.sender, &message) && message.flow.bytes.len == 1);
    assert_false(sender_next(&world.sender, &message));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(cuts_lose_and_repeat_no_byte, begin_world, end_world),
        cmocka_unit_test_setup_teardown(what_is_lost_while_detached_is_counted_exactly, begin_world,
                                        end_world),
        cmocka_unit_test_setup_teardown(room_is_not_credit_until_it_has_been_granted, begin_world, end_world),
        cmocka_unit_test_setup_teardown(bytes_out_of_place_are_refused, begin_world, end_world),
        cmocka_unit_test_setup_teardown(a_gap_needs_a_detach_and_an_offset_that_cannot_wrap, begin_world,
                                        end_world),
        cmocka_unit_test_setup_teardown(a_sender_refuses_offsets_beyond_its_bytes, begin_world, end_world),
        cmocka_unit_test_setup_teardown(a_wide_window_is_sent_in_frames_of_legal_size, begin_world,
                                        end_world),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
