/* A job's input and output arrive whole, and a slow end holds up nothing but its own stream. */
#include "tests/support/rig.h"

#include "host/broker/job.h" /* only to see that an exit has arrived */

/* Asserts that `text` is the end of what `seq last` prints, and returns how many bytes came before it. */
static size_t assert_ends_counting(const char *text, size_t len, unsigned last) {
    static char whole[8 * MIB];
    size_t whole_len = 0;
    for (unsigned i = 1; i <= last; i++) whole_len += (size_t)sprintf(whole + whole_len, "%u\n", i);
    assert_in_range(len, 1, whole_len);
    assert_true(memcmp(text, whole + whole_len - len, len) == 0);
    return whole_len - len;
}

static void assert_counts_to(struct run *run, unsigned last) {
    assert_succeeds(run);
    assert_int_equal(assert_ends_counting(run->out.text, run->out.len, last), 0);
    assert_int_equal(run->result.dropped_bytes, 0);
}

/* It sleeps, and has used no CPU for a while. Its wchan would say more, but needs a kernel with symbols. */
static void await_blocked_writer(const struct run *run) {
    char script[160];
    snprintf(script, sizeof script,
             "look() { cut -d' ' -f3,14,15 /proc/%d/stat; }; a=$(look); sleep 0.5; [ \"$a\" = \"$(look)\" ] "
             "&& echo $a",
             run->pid);
    WAIT_UNTIL(strstr(RUN(script)->out.text, "S "));
}

static void the_end_of_the_output_always_arrives(void **state) {
    (void)state;
    for (int i = 0; i < 100; i++) assert_counts_to(START(NULL, .argv = LIST("seq", "40000")), 40000);
}

static void a_character_split_between_writes_arrives_unchanged(void **state) {
    (void)state;
    assert_prints(START("printf '\\360\\237'; sleep 0.3; printf '\\214\\215'"), "\U0001F30D");
}

static void stdout_and_stderr_stay_apart_even_when_opened_by_name(void **state) {
    (void)state;
    struct run *run = START("echo a; echo b >&2; cat /dev/stdin >/dev/stdout; echo d >/dev/stderr",
                            .flags = KILN_JOB_INPUT);
    wait_for_output(run, "a\n");
    assert_prints(fed(run, "c\n", 2), "a\nc\n");
    assert_string_equal(run->err.text, "b\nd\n");
}

static void stdin_can_be_opened_by_name_after_it_has_ended(void **state) {
    (void)state;
    assert_prints(fed(START("cat /dev/stdin", .flags = KILN_JOB_INPUT, .timeout_ms = 20000), "all", 3),
                  "all");
}

static void assert_echoes(const void *bytes, size_t len) {
    struct run *run = fed(START("tee /dev/stderr", .flags = KILN_JOB_INPUT), bytes, len);
    assert_succeeds(run);
    assert_int_equal(run->out.len, len);
    assert_int_equal(run->err.len, len);
    assert_true(memcmp(run->out.text, bytes, len) == 0 && memcmp(run->err.text, bytes, len) == 0);
}

static void any_bytes_pass_through_all_three_streams(void **state) {
    (void)state;
    assert_echoes(noise(3 * MIB + 1), 3 * MIB + 1);
}

static void without_input_stdin_is_at_its_end(void **state) {
    (void)state;
    struct run *run = START("sort; echo finished");
    type(run, "discarded\n");
    assert_prints(run, "finished\n");
}

static void stdin_stays_open_until_it_is_closed(void **state) {
    (void)state;
    struct run *run = START("cat; echo end", .flags = KILN_JOB_INPUT);
    type(run, "one\n");
    wait_for_output(run, "one\n");
    type(run, "two\n");
    kiln_job_close_input(run->job);
    type(run, "too late\n");
    assert_prints(run, "one\ntwo\nend\n");
}

static void a_command_may_end_without_reading_its_input(void **state) {
    (void)state;
    assert_prints(START("echo done", .flags = KILN_JOB_INPUT), "done\n");
    struct run *run = START("head -c 5 | wc -c", .flags = KILN_JOB_INPUT);
    assert_prints(fed(run, noise(4 * MIB), 4 * MIB), "5\n");
}

static void closing_its_outputs_does_not_end_a_command(void **state) {
    (void)state;
    assert_ends(START("exec >&- 2>&-; sleep 0.5; exit 9"), KILN_EXITED, 9);
}

static void writes_fall_short_until_the_command_reads(void **state) {
    (void)state;
    const uint8_t *bytes = noise(4 * MIB);
    struct run *run = started(START("mkfifo gate; read _ <gate; wc -c", .flags = KILN_JOB_INPUT));
    size_t sent = 0;
    for (size_t taken; (taken = kiln_job_write(run->job, bytes, 4 * MIB)) && sent < 4 * MIB; sent += taken)
        wait_ms(300);
    assert_in_range(sent, 1, 2 * MIB);

    size_t calls = run->calls[ON_WRITABLE];
    assert_succeeds(START("until [ -p gate ]; do sleep 0.1; done; echo >gate"));
    WAIT_UNTIL(run->calls[ON_WRITABLE] > calls);
    assert_int_equal(number_from(fed(run, bytes, 4 * MIB)), sent + 4 * MIB);
}

static void a_pause_stalls_only_that_output(void **state) {
    (void)state;
    for (enum kiln_output paused = KILN_STDOUT; paused <= KILN_STDERR; paused++) {
        struct run *run = START("seq 300000 >&2 & seq 300000; wait");
        const struct output *held = paused == KILN_STDOUT ? &run->out : &run->err;
        const struct output *other = paused == KILN_STDOUT ? &run->err : &run->out;
        kiln_job_pause(run->job, paused);
        WAIT_UNTIL(other->len > 7 && strcmp(other->text + other->len - 7, "300000\n") == 0);
        await_processes("seq 300000", 1);
        assert_int_equal(held->len, 0);

        kiln_job_resume(run->job, paused);
        assert_counts_to(run, 300000);
        assert_string_equal(run->err.text, run->out.text);
    }
}

static void a_stalled_reader_costs_little_memory_and_holds_up_no_other(void **state) {
    (void)state;
    current_sandbox();
    size_t before = heap_bytes();
    struct run *stalled = START(NULL, .argv = LIST("yes"));
    kiln_job_pause(stalled->job, KILN_STDOUT);
    await_blocked_writer(started(stalled));

    struct run *reading = START("while :; do seq 1 2000; sleep 0.05; done");
    WAIT_UNTIL(reading->out.len > 100 * KIB);
    assert_in_range(heap_bytes(), 0, before + 3 * MIB);
    assert_int_equal(stalled->out.len, 0);
    kiln_job_cancel(stalled->job);
    assert_ends(stalled, KILN_CANCELLED, 137);
    assert_int_equal(stalled->out.len, 0);
}

static size_t most_heap_bytes, flood_bytes;

static void weigh_heap(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job, (void)from, (void)bytes, (void)data;
    flood_bytes += len;
    most_heap_bytes = MAX(most_heap_bytes, heap_bytes());
}

static void memory_stays_flat_under_a_flood(void **state) {
    (void)state;
    struct kiln_job_options options = {sizeof options, LIST("head", "-c", "32M", "/dev/zero"),
                                       .on_output = weigh_heap};
    assert_int_equal(kiln_job_start(current_sandbox(), &options, NULL, NULL), 0);
    size_t before = heap_bytes();
    WAIT_UNTIL(flood_bytes == 32 * MIB);
    assert_in_range(most_heap_bytes, 0, before + 3 * MIB);
}

static void the_end_waits_for_paused_output(void **state) {
    (void)state;
    /* More than the window, so that the rest is still in the guest's pipe when the command exits. */
    struct run *run = START(NULL, .argv = LIST("seq", "55000"));
    kiln_job_pause(run->job, KILN_STDOUT);
    started(run);
    await_processes("seq 55000", 0);
    wait_ms(500);
    assert_non_null(run->job);
    kiln_job_resume(run->job, KILN_STDOUT);
    assert_counts_to(run, 55000);
}

static void paused_output_does_not_keep_a_dead_sandbox(void **state) {
    (void)state;
    assert_succeeds(START("seq 1000 >numbers"));
    struct run *runs[] = {START("cat numbers"), FILE_JOB(read, "numbers"), FILE_JOB(stat, "numbers")};
    for (size_t i = 0; i < COUNT_OF(runs); i++) kiln_job_pause(runs[i]->job, KILN_STDOUT);
    for (size_t i = 0; i < COUNT_OF(runs); i++) WAIT_UNTIL(runs[i]->job->has_exited);
    struct box *box = take_shared_box();
    assert_int_equal(kiln_sandbox_set_lifetime(box->sandbox, 1, NULL), 0);
    assert_box_ends(box, KILN_LIFETIME, ETIME);
    assert_counts_to(runs[0], 1000);
    assert_counts_to(runs[1], 1000);
    assert_succeeds(runs[2]);
}

static void pause_stdout(struct run *run) {
    kiln_job_pause(run->job, KILN_STDOUT);
}

static void a_pause_from_on_output_holds_from_the_next_call(void **state) {
    (void)state;
    struct run *run = START("seq 200000");
    run->hooks[ON_OUTPUT] = pause_stdout;
    for (size_t calls = 1; run->job; calls++) {
        kiln_job_resume(run->job, KILN_STDOUT);
        WAIT_UNTIL(run->calls[ON_OUTPUT] >= calls || !run->job);
        wait_ms(30);
        assert_in_range(run->calls[ON_OUTPUT], 0, calls);
    }
    assert_counts_to(run, 200000);
}

static struct run *start_detached(const char *script) {
    struct run *run = START(script, .flags = KILN_JOB_INPUT);
    kiln_job_detach(run->job);
    type(run, "go\n");
    return run;
}

static void assert_kept_the_latest(struct run *run, unsigned last) {
    assert_succeeds(run);
    assert_true(run->result.dropped_bytes > 0);
    assert_int_equal(run->result.dropped_bytes, assert_ends_counting(run->out.text, run->out.len, last));
}

static void a_detached_job_never_blocks_and_attach_gives_its_latest_output(void **state) {
    (void)state;
    struct run *run = start_detached("read _; seq 400000; exec cat -u");
    await_processes("cat -u", 1);
    assert_int_equal(run->out.len, 0);
    kiln_job_attach(run->job);
    wait_for_output(run, "\n400000\n");
    assert_kept_the_latest(fed(run, "400001\n", 7), 400001);
}

static void a_detached_job_gives_its_latest_output_when_it_ends(void **state) {
    (void)state;
    assert_kept_the_latest(start_detached("read _; seq 400000"), 400000);
    assert_counts_to(start_detached("read _; seq 1000"), 1000);
}

static void detaching_frees_a_job_that_a_pause_has_blocked(void **state) {
    (void)state;
    struct run *run = START("exec seq 400000");
    kiln_job_pause(run->job, KILN_STDOUT);
    await_blocked_writer(started(run));
    kiln_job_detach(run->job);
    await_processes("seq 400000", 0);
    kiln_job_resume(run->job, KILN_STDOUT);
    assert_succeeds(run);
    assert_int_equal(run->out.len + run->result.dropped_bytes, number_from(START("seq 400000 | wc -c")));
}

static void every_byte_is_delivered_or_counted_across_many_detaches(void **state) {
    (void)state;
    struct run *run = START("head -c 24M /dev/zero");
    for (unsigned round = 0; run->job; round++) {
        (round % 2 ? kiln_job_attach : kiln_job_detach)(run->job);
        wait_ms(round % 7 * 5 + 1);
    }
    assert_succeeds(run);
    assert_int_equal(run->out.len + run->result.dropped_bytes, 24 * MIB);
}

#define FIRST_LINE 1000000 /* all have eight bytes, so an offset tells what stands there */

static size_t checked_bytes, misplaced_bytes;

static void check_places(struct run *run) {
    for (; checked_bytes < run->out.len; checked_bytes++) {
        uint64_t offset = run->out.skipped_bytes + checked_bytes;
        misplaced_bytes += run->out.text[checked_bytes] !=
                           formatted("%u\n", FIRST_LINE + (unsigned)(offset / 8))[offset % 8];
    }
}

static void offsets_place_each_byte_on_both_sides_of_a_gap(void **state) {
    (void)state;
    struct run *run = START("seq 1000000 1000099; echo >&2; read _; seq 1000100 1099999; exec cat -u",
                            .flags = KILN_JOB_INPUT);
    run->hooks[ON_OUTPUT] = check_places;
    kiln_job_pause(run->job, KILN_STDOUT);
    WAIT_UNTIL(run->err.len);
    assert_int_equal(kiln_job_offset(run->job, KILN_STDOUT), 0);
    assert_int_equal(kiln_job_offset(run->job, KILN_STDERR), 1);

    /* What comes after the gap then waits behind what came before it. */
    kiln_job_detach(run->job);
    type(run, "go\n");
    await_processes("cat -u", 1);
    kiln_job_attach(run->job);
    assert_succeeds(START("true"));
    kiln_job_resume(run->job, KILN_STDOUT);
    wait_for_output(run, "1099999\n");
    assert_int_equal(kiln_job_offset(run->job, KILN_STDOUT), 800000);
    assert_succeeds(fed(run, "", 0));
    assert_contains(run->out.text, "1000099\n");
    assert_in_range(run->out.skipped_bytes, 1, 800000);
    assert_int_equal(run->out.skipped_bytes, run->result.dropped_bytes);
    assert_int_equal(misplaced_bytes, 0);
}

/* By the one thread that reads the link, on either side. */
static uint64_t bytes_read_by_guest(void) {
    return number_from(START("sed -n 's/^rchar://p' /proc/1/task/1/io", .user = "root"));
}

static uint64_t bytes_read_by_host(void) {
    return strtoull(on_host("sed -n 's/^rchar://p' /proc/$PPID/task/$PPID/io"), NULL, 10);
}

static void compression_shrinks_both_directions_and_changes_no_byte(void **state) {
    (void)state;
    static uint8_t mixed[3 * MIB];
    memcpy(mixed + MIB, noise(MIB), MIB);
    for (size_t i = 2 * MIB; i < sizeof mixed; i++) mixed[i] = (uint8_t)(i % 251);
    BOOT(.compression = KILN_COMPRESS_ALWAYS);
    uint64_t before = bytes_read_by_guest();
    assert_succeeds(fed(FILE_JOB(write, "zeros"), mixed, MIB));
    assert_in_range(bytes_read_by_guest() - before, 1, MIB / 8);
    before = bytes_read_by_host();
    assert_int_equal(finished(FILE_JOB(read, "zeros"))->out.len, MIB);
    assert_in_range(bytes_read_by_host() - before, 1, MIB / 8);

    /* Last, as noise makes each side stop trying for a while. */
    assert_echoes(mixed, sizeof mixed);
    assert_echoes("x", 1);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(the_end_of_the_output_always_arrives),
        TEST(a_character_split_between_writes_arrives_unchanged),
        TEST(stdout_and_stderr_stay_apart_even_when_opened_by_name),
        TEST(stdin_can_be_opened_by_name_after_it_has_ended),
        TEST(any_bytes_pass_through_all_three_streams),
        TEST(without_input_stdin_is_at_its_end),
        TEST(stdin_stays_open_until_it_is_closed),
        TEST(a_command_may_end_without_reading_its_input),
        TEST(closing_its_outputs_does_not_end_a_command),
        TEST(writes_fall_short_until_the_command_reads),
        TEST(a_pause_stalls_only_that_output),
        TEST(a_stalled_reader_costs_little_memory_and_holds_up_no_other),
        TEST(memory_stays_flat_under_a_flood),
        TEST(the_end_waits_for_paused_output),
        TEST(a_pause_from_on_output_holds_from_the_next_call),
        TEST(a_detached_job_never_blocks_and_attach_gives_its_latest_output),
        TEST(a_detached_job_gives_its_latest_output_when_it_ends),
        TEST(detaching_frees_a_job_that_a_pause_has_blocked),
        TEST(every_byte_is_delivered_or_counted_across_many_detaches),
        TEST(offsets_place_each_byte_on_both_sides_of_a_gap),
        TEST(compression_shrinks_both_directions_and_changes_no_byte),
        TEST(paused_output_does_not_keep_a_dead_sandbox),
    };
    return RUN_TESTS(tests, argv, .compression = KILN_COMPRESS_NEVER);
}
