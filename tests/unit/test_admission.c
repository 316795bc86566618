/* Admission never gives out more than there is, answers each claim once, and lets owners take turns. */
#include "host/service/admission.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define CLAIMS 64
#define SMALL room_for(1, 1, MIB, MIB)

struct claimant {
    struct claim claim;
    enum { IDLE, WAITING, GRANTED, REFUSED } state;
    struct error refusal;
};

static uv_loop_t loop;
static struct terms terms;
static struct admission admission;
static struct claimant claimants[CLAIMS];

static void on_decided(struct claim *claim, const struct error *refusal) {
    struct claimant *claimant = CONTAINER_OF(claim, struct claimant, claim);
    assert_int_equal(claimant->state, WAITING);
    claimant->state = refusal ? REFUSED : GRANTED;
    if (refusal) claimant->refusal = *refusal;
}

static struct claimant *ask(size_t index, const char *owner, struct room room) {
    claimants[index] =
        (struct claimant){{room, owner, uv_now(&loop), .on_decided = on_decided}, .state = WAITING};
    admission_ask(&admission, &claimants[index].claim);
    uv_run(&loop, UV_RUN_NOWAIT);
    return &claimants[index];
}

static void give_back(struct claimant *claimant) {
    assert_int_equal(claimant->state, GRANTED);
    claimant->state = IDLE;
    admission_give_back(&admission, claimant->claim.room);
    uv_run(&loop, UV_RUN_NOWAIT);
}

static void open_with(uint64_t places, uint64_t queue_length, uint64_t queue_wait_ms) {
    struct error err;
    terms = (struct terms){.max_sandboxes = places,
                           .memory_reserve_bytes = 1,
                           .cpu_overcommit = 16,
                           .disk_overcommit = 1,
                           .queue_length = queue_length,
                           .queue_wait_ms = queue_wait_ms};
    memset(claimants, 0, sizeof claimants);
    assert_int_equal(uv_loop_init(&loop), 0);
    assert_int_equal(admission_open(&admission, &loop, &terms, ".", 1024, &err), 0);
}

static int close_all(void **state) {
    (void)state;
    admission_close(&admission, &(struct error){ESHUTDOWN, "closed", ""});
    for (size_t i = 0; i < CLAIMS; i++) assert_int_not_equal(claimants[i].state, WAITING);
    uv_run(&loop, UV_RUN_DEFAULT);
    return uv_loop_close(&loop);
}

static void assert_refused(const struct claimant *claimant, int code, const char *words) {
    assert_int_equal(claimant->state, REFUSED);
    assert_int_equal(claimant->refusal.code, code);
    if (!strstr(claimant->refusal.message, words)) fail_msg("%s", claimant->refusal.message);
}

static void owners_take_turns_however_many_each_has_waiting(void **state) {
    (void)state;
    open_with(1, 8, 3600000);
    static const char *const owners[] = {"first", "a", "a", "a", "b", "b", "c"};
    static const size_t served[] = {0, 1, 4, 6, 2, 5, 3};
    for (size_t i = 0; i < COUNT_OF(owners); i++) ask(i, owners[i], SMALL);
    for (size_t i = 0; i < COUNT_OF(served); i++) give_back(&claimants[served[i]]);
}

static void large_claim_holds_up_no_other_owner(void **state) {
    (void)state;
    open_with(3, 8, 3600000);
    struct claimant *first = ask(0, "a", SMALL), *large = ask(1, "b", room_for(3, 1, MIB, MIB));
    give_back(ask(2, "c", SMALL));
    assert_int_equal(large->state, WAITING);
    give_back(first);
    assert_int_equal(large->state, GRANTED);
}

static void each_shortage_is_named_by_its_setting(void **state) {
    (void)state;
    open_with(2, 0, 0);
    struct room all = admission.capacity;
    assert_refused(ask(0, "a", room_for(3, 1, MIB, MIB)), EINVAL, "--max-sandboxes");
    assert_refused(ask(0, "a", room_for(1, all.cpus + 1, MIB, MIB)), EINVAL, "--cpu-overcommit");
    assert_refused(ask(0, "a", room_for(1, 1, all.memory_bytes, MIB)), EINVAL, "--memory-reserve");
    assert_refused(ask(0, "a", room_for(1, 1, MIB, all.disk_bytes + 1)), EINVAL, "--disk-overcommit");
    assert_int_equal(ask(1, "a", room_for(1, 1, all.memory_bytes / 2, MIB))->state, GRANTED);
    assert_refused(ask(0, "a", room_for(1, 1, all.memory_bytes / 2, MIB)), EAGAIN, "--memory-reserve");
    terms.disk_reserve_bytes = UINT64_MAX;
    assert_refused(ask(0, "a", SMALL), ENOSPC, "--disk-reserve");
}

static void wait_has_an_end(void **state) {
    (void)state;
    open_with(1, 8, 10);
    ask(0, "a", SMALL);
    ask(1, "a", SMALL);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_refused(&claimants[1], EAGAIN, "--queue-wait");
    assert_int_equal(claimants[0].state, GRANTED);
}

static void assert_books_balance(void) {
    uint64_t granted = 0, waiting = 0;
    for (size_t i = 0; i < CLAIMS; i++) {
        granted += claimants[i].state == GRANTED ? claimants[i].claim.room.sandboxes : 0;
        waiting += claimants[i].state == WAITING;
    }
    assert_int_equal(admission.used.sandboxes, granted);
    assert_int_equal(admission.waiting, waiting);
    assert_true(granted <= terms.max_sandboxes && waiting <= terms.queue_length);
    assert_true(granted > 0 || waiting == 0);
}

static void any_sequence_keeps_within_capacity_and_queue(void **state) {
    (void)state;
    static const char *const owners[] = {"a", "b", "c", "d"};
    unsigned seed = 1;
    open_with(5, 12, 3600000);
    for (int step = 0; step < 20000; step++) {
        size_t index = (size_t)rand_r(&seed) % CLAIMS;
        struct claimant *claimant = &claimants[index];
        if (claimant->state == GRANTED) {
            give_back(claimant);
        } else if (claimant->state == WAITING) {
            assert_true(admission_withdraw(&admission, &claimant->claim));
            claimant->state = IDLE;
            uv_run(&loop, UV_RUN_NOWAIT);
        } else {
            ask(index, owners[(size_t)rand_r(&seed) % COUNT_OF(owners)],
                room_for(1 + index % 3, 1, MIB, MIB));
        }
        assert_books_balance();
    }
}

static void withdrawal_lets_the_next_in_that_fits(void **state) {
    (void)state;
    open_with(2, 8, 3600000);
    ask(0, "a", SMALL);
    struct claimant *large = ask(1, "a", room_for(2, 1, MIB, MIB)), *behind = ask(2, "a", SMALL);
    assert_int_equal(behind->state, WAITING);
    assert_true(admission_withdraw(&admission, &large->claim));
    large->state = IDLE;
    uv_run(&loop, UV_RUN_NOWAIT);
    assert_int_equal(behind->state, GRANTED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(owners_take_turns_however_many_each_has_waiting, close_all),
        cmocka_unit_test_teardown(large_claim_holds_up_no_other_owner, close_all),
        cmocka_unit_test_teardown(withdrawal_lets_the_next_in_that_fits, close_all),
        cmocka_unit_test_teardown(each_shortage_is_named_by_its_setting, close_all),
        cmocka_unit_test_teardown(wait_has_an_end, close_all),
        cmocka_unit_test_teardown(any_sequence_keeps_within_capacity_and_queue, close_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
