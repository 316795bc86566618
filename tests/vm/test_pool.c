/* A pool hands out each VM once, follows demand within its bounds, and leaves nothing behind. */
#include "tests/support/rig.h"

static struct kiln_pool_status status;
static kiln_error failure;
static uint64_t most_held, most_starting;

static void on_change(kiln_pool *pool, const struct kiln_pool_status *now, void *data) {
    (void)pool, (void)data;
    status = *now;
    failure = now->error ? *now->error : (kiln_error){0};
    most_held = MAX(most_held, now->ready + now->starting);
    most_starting = MAX(most_starting, now->starting);
}

#define OPEN_POOL(...) \
    open_pool(         \
        (struct kiln_pool_options){sizeof(struct kiln_pool_options), .on_change = on_change, __VA_ARGS__})

static kiln_pool *open_pool(struct kiln_pool_options options) {
    kiln_pool *pool;
    kiln_error err;
    status = (struct kiln_pool_status){0};
    most_held = most_starting = 0;
    if (kiln_pool_open(rig.broker, &options, &pool, &err) < 0) fail_msg("%s", err.message);
    return pool;
}

static const char *origin_of(struct box *box) {
    return kiln_sandbox_origin(box_ready(box)->sandbox);
}

/* Status arrives on the loop, so what was there before a take is stale. */
static void await_ready(uint64_t count) {
    status.ready = UINT64_MAX;
    WAIT_UNTIL(status.ready == count && status.starting == 0);
}

static void each_vm_serves_one_sandbox_and_is_replaced(void **state) {
    (void)state;
    OPEN_POOL(.minimum = 1);
    for (int round = 0; round < 3; round++) {
        await_ready(1);
        struct box *box = CREATE();
        assert_false(box->is_ready);
        assert_prints(START("ls; touch used; printf %s $(uname -n)"), kiln_sandbox_id(box->sandbox));
        assert_string_equal(origin_of(box), "pool");
        kiln_sandbox_kill(box->sandbox);
    }
    assert_int_equal(most_held, 1);
}

static void a_vm_from_the_pool_takes_the_callers_terms_and_can_be_paused(void **state) {
    (void)state;
    OPEN_POOL(.minimum = 2);
    await_ready(2);
    struct box *brief = CREATE(.lifetime_ms = 300);
    struct box *box = CREATE(.compression = KILN_COMPRESS_ALWAYS, .silence_ms = PATIENCE_MS);
    assert_int_equal(finished(START("head -c 1M /dev/zero"))->out.len, MIB);
    assert_string_equal(origin_of(box), "pool");
    assert_box_ends(brief, KILN_LIFETIME, ETIME);
    assert_saving_ends(box_pause(box), 0);
    assert_saving_ends(box_resume(box, 0), 0);
    assert_prints(START("echo up"), "up\n");
}

static void other_sizes_and_cold_starts_pass_the_pool_by(void **state) {
    (void)state;
    OPEN_POOL(.minimum = 1);
    await_ready(1);
    assert_string_equal(origin_of(CREATE(.flags = KILN_SANDBOX_COLD)), "boot");
    assert_string_not_equal(origin_of(CREATE(.memory_bytes = 128 * MIB, .disk_bytes = 16 * MIB)), "pool");
    assert_string_equal(origin_of(CREATE(.image = "base", .cpus = 1, .memory_bytes = 512 * MIB)), "pool");
}

static void it_grows_with_misses_up_to_its_maximum_and_shrinks_when_idle(void **state) {
    (void)state;
    OPEN_POOL(.minimum = 1, .maximum = 3, .idle_ms = SLOW(4000));
    await_ready(1);
    for (int i = 0; i < 5; i++) kiln_sandbox_kill(CREATE()->sandbox);
    WAIT_UNTIL(status.target == 3);
    WAIT_UNTIL(status.target == 1 && status.ready == 1 && status.starting == 0);
    assert_in_range(most_held, 2, 3);
    assert_in_range(most_starting, 1, MAX(uv_available_parallelism() / 2, 1));
}

static void a_vm_that_dies_in_the_pool_is_replaced(void **state) {
    (void)state;
    OPEN_POOL(.minimum = 1);
    await_ready(1);
    on_host(formatted("kill -KILL $(pgrep -s $(pgrep -P %d -x kiln-keeper) ^qemu)", getpid()));
    WAIT_UNTIL(failure.code);
    await_ready(1);
    assert_int_equal(failure.code, 0);
    assert_prints((CREATE(), START("echo up")), "up\n");
}

static void a_changed_image_empties_the_pool_and_a_missing_one_is_reported(void **state) {
    (void)state;
    on_host(formatted(
        "mkdir -p images/own && ln -s '%s/.kernels' images && ln -s '%s/base/root.img' images/own && "
        "echo '{\"format\": 1}' >images/own/image.json",
        getenv("KILN_IMAGES"), getenv("KILN_IMAGES")));
    struct kiln_broker_options where = {sizeof where, .images = "images"};
    kiln_broker_close(rig.broker);
    assert_int_equal(kiln_broker_open(&rig.loop, &where, &rig.broker, NULL), 0);
    struct kiln_sandbox_options own = {sizeof own, .image = "own"};
    OPEN_POOL(.minimum = 1, .maximum = 1, .sandbox = &own);
    await_ready(1);

    on_host("echo '{\"format\": 1, \"warm\": [\"touch /warm\"]}' >images/own/image.json");
    struct box *box = CREATE(.image = "own");
    on_host("mv images/own/image.json images/own/away");
    assert_prints(START("ls /warm"), "/warm\n");
    assert_string_equal(origin_of(box), "boot");
    WAIT_UNTIL(failure.code);
    assert_contains(failure.message, "image.json");
    on_host("mv images/own/away images/own/image.json");
    await_ready(1);
}

static void closing_at_any_moment_leaves_no_process(void **state) {
    (void)state;
    for (uint64_t delay_ms = 0; delay_ms < 1500; delay_ms = 2 * delay_ms + 40) {
        kiln_pool *pool = OPEN_POOL(.minimum = 2);
        wait_ms(delay_ms);
        kiln_pool_close(pool);
        status.target = UINT64_MAX;
        WAIT_UNTIL(count_descendants() == 0);
        assert_int_equal(status.target, UINT64_MAX);
    }
}

static void bad_pools_are_refused(void **state) {
    (void)state;
    struct kiln_sandbox_options sandbox = {sizeof sandbox, .image = "absent"};
    struct kiln_pool_options options = {sizeof options, .sandbox = &sandbox};
    assert_refused(kiln_pool_open(rig.broker, &options, NULL, &err), ENOENT);
    sandbox = (struct kiln_sandbox_options){sizeof sandbox, .snapshot = "one"};
    assert_refused(kiln_pool_open(rig.broker, &options, NULL, &err), EINVAL);
    options = (struct kiln_pool_options){sizeof options, .minimum = 3, .maximum = 2};
    assert_refused(kiln_pool_open(rig.broker, &options, NULL, &err), EINVAL);
    options.maximum = 1025;
    assert_refused(kiln_pool_open(rig.broker, &options, NULL, &err), EINVAL);
    assert_int_equal(kiln_pool_open(rig.broker, NULL, NULL, NULL), 0);
    assert_refused(kiln_pool_open(rig.broker, NULL, NULL, &err), EEXIST);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(each_vm_serves_one_sandbox_and_is_replaced),
        TEST(a_vm_from_the_pool_takes_the_callers_terms_and_can_be_paused),
        TEST(other_sizes_and_cold_starts_pass_the_pool_by),
        TEST(it_grows_with_misses_up_to_its_maximum_and_shrinks_when_idle),
        TEST(a_vm_that_dies_in_the_pool_is_replaced),
        TEST(a_changed_image_empties_the_pool_and_a_missing_one_is_reported),
        TEST(closing_at_any_moment_leaves_no_process),
        TEST(bad_pools_are_refused),
    };
    return RUN_TESTS(tests, argv);
}
