/* A detached sandbox outlives its broker's process, however and whenever that ends, and the next takes it
 * over.
 *
 * Each test has a predecessor: a child that plays a scene with a broker of its own, and dies. */
#include "tests/support/rig.h"

#include "host/broker/dial.h"
#include "host/broker/sandbox.h" /* only to choose the moment of a death */
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* With a lifetime, so that not even a test that is killed leaves a VM for long. */
#define DETACHED .flags = KILN_SANDBOX_DETACHED, .lifetime_ms = 10 * PATIENCE_MS
#define WINDOW_BYTES (256 * KIB)

/* What a predecessor is told, and what it leaves word of. */
static struct will {
    char ids[4][SANDBOX_ID_LEN + 1];
    int variant, pid;
    uint64_t last_job_id, read_bytes;
} * will;

static uv_timer_t reaper;
static size_t lifetime_calls;

/* ---- Predecessors ---- */

static void await_death(void (*scene)(void), int signal) {
    fflush(NULL);
    pid_t pid = fork();
    if (pid == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", true); /* or it would go on to the next test */
        uv_loop_fork(&rig.loop);
        assert_int_equal(kiln_broker_open(&rig.loop, NULL, &rig.broker, NULL), 0);
        scene();
        raise(SIGKILL);
    }
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, signal);
}

static void killed_after(void (*scene)(void)) {
    await_death(scene, SIGKILL);
}

static struct box *bequeath(size_t place, struct box *box) {
    memcpy(will->ids[place], kiln_sandbox_id(box->sandbox), sizeof will->ids[place]);
    return box;
}

/* ---- Heirs ---- */

static void add_line(const char *id, void *data) {
    fprintf(data, "%s\n", id);
}

/* The ids, a line each. */
static const char *listed(void) {
    static char text[KIB];
    kiln_error err;
    text[0] = '\0';
    FILE *lines = fmemopen(text, sizeof text, "w");
    int status = kiln_sandbox_list_detached(rig.broker, add_line, lines, &err);
    fclose(lines);
    if (status < 0) fail_msg("%s", err.message);
    return text;
}

static void assert_only_the_first_is_listed(void) {
    assert_string_equal(listed(), formatted("%s\n", will->ids[0]));
}

/* Adopts its commands in on_ready, as a caller does who wants to miss nothing. */
static struct run *inherited[256];
static size_t inherited_count;

static void inherit(struct box *box) {
    uint64_t ids[COUNT_OF(inherited)];
    box->hook = NULL;
    inherited_count = kiln_job_list_inherited(box->sandbox, ids, COUNT_OF(ids));
    for (size_t i = 0; i < MIN(inherited_count, COUNT_OF(ids)); i++) inherited[i] = run_adopt(ids[i]);
}

static struct box *with_jobs(struct box *box) {
    box->hook = inherit;
    return box_ready(box);
}

static struct run *labelled(const char *label) {
    for (size_t i = 0; i < inherited_count; i++)
        if (strcmp(inherited[i]->label, label) == 0) return inherited[i];
    fail_msg("no job with the label %s was inherited", label);
    abort();
}

static void assert_still_counts(struct run *counter) {
    size_t len = counter->out.len + 2 * WINDOW_BYTES; /* more than can have been waiting */
    WAIT_UNTIL(counter->out.len > len || !counter->job);
    assert_non_null(counter->job);
}

static void let_go(struct box *box) {
    kiln_sandbox_close(box->sandbox);
    assert_box_ends(box, KILN_CANCELLED, 0);
}

static const char *leftovers(void) {
    return on_host("find home/ -path 'home/s*/*' -not -name .drafts -not -name .images");
}

static void assert_nothing_is_left(void) {
    WAIT_UNTIL(count_descendants() == 0);
    assert_string_equal(leftovers(), "");
}

static void end(struct box *box) {
    kiln_sandbox_kill(box->sandbox);
    assert_box_ends(box, KILN_CANCELLED, 0);
}

static void on_lifetime(kiln_sandbox *sandbox, void *data) {
    (void)sandbox, (void)data;
    lifetime_calls++;
}

/* ---- Jobs ---- */

/* So that a slow predecessor does not see it end. */
static struct run *unread(struct run *run) {
    kiln_job_pause(run->job, KILN_STDERR);
    return run;
}

static void run_jobs_of_each_kind(void) {
    bequeath(0, BOOT(DETACHED));
    assert_succeeds(START("echo kept >note", .label = "done"));
    struct run *listener = START("trap 'echo signal' USR1; while :; do read word && echo $word; done",
                                 .flags = KILN_JOB_INPUT, .label = "listener");
    type(listener, "one\n");
    wait_for_output(listener, "one\n");
    assert_int_equal(kiln_job_signal(listener->job, SIGUSR1, KILN_TO_PROCESS, NULL), 0);
    wait_for_output(listener, "signal\n");
    will->pid = listener->pid;

    started(START(NULL, .argv = LIST("sh"), .flags = KILN_JOB_TERMINAL, .rows = 31, .label = "terminal"));
    started(unread(START("sleep 2; echo last words >&2; exit 7", .label = "brief")));
    started(FILE_JOB(watch, "."));
    struct run *unwanted = started(START("exec sleep 601")),
               *numbers = START("seq 300000", .label = "numbers");
    WAIT_UNTIL(numbers->out.len > 2 * WINDOW_BYTES);
    will->read_bytes = numbers->out.len;
    will->last_job_id = kiln_job_id(numbers->job);
    kiln_job_pause(numbers->job, KILN_STDOUT);
    kiln_job_cancel(unwanted->job);
    finished(unwanted);
}

static void commands_go_on_with_their_labels_output_input_and_status(void **state) {
    (void)state;
    killed_after(run_jobs_of_each_kind);
    wait_ms(2500);
    assert_only_the_first_is_listed();
    struct box *box = with_jobs(ADOPT(will->ids[0]));
    assert_string_equal(kiln_sandbox_id(box->sandbox), will->ids[0]);
    assert_string_equal(kiln_sandbox_origin(box->sandbox), "adopted");
    assert_contains(kiln_sandbox_backend(box->sandbox), "qemu-");
    assert_int_equal(inherited_count, 4);

    struct run *fresh = START("cat note; id -un");
    assert_true(kiln_job_id(fresh->job) > will->last_job_id);
    assert_prints(fresh, "kept\nuser\n");
    assert_ends(labelled("brief"), KILN_EXITED, 7);
    assert_string_equal(labelled("brief")->err.text, "last words\n");

    struct run *numbers = labelled("numbers");
    assert_succeeds(numbers);
    assert_in_range(numbers->out.skipped_bytes, 1, will->read_bytes);
    assert_int_equal(numbers->result.dropped_bytes, 0);
    assert_string_equal(numbers->out.text,
                        finished(START("seq 300000"))->out.text + numbers->out.skipped_bytes);

    struct run *listener = labelled("listener");
    type(listener, "two\n");
    wait_for_output(listener, "two\n");
    assert_int_equal(kiln_job_signal(listener->job, SIGUSR1, KILN_TO_PROCESS, NULL), 0);
    wait_for_output(listener, "one\nsignal\ntwo\nsignal\n");
    assert_int_equal(listener->pid, will->pid);

    type(labelled("terminal"), "stty size\n");
    wait_for_output(labelled("terminal"), "31 80");
    await_processes("sleep 601", 0);
    assert_prints(START("find /proc/[0-9]*/fd -lname '*inotify' 2>/dev/null | wc -l", .user = "root"), "0\n");
}

static const char *longest_label(size_t number) {
    static char label[64 * KIB + 1];
    memset(label, 'a' + (int)(number % 26), sizeof label - 1);
    return label;
}

#define MANY 40

static void run_jobs_with_the_longest_labels(void) {
    struct run *runs[MANY];
    bequeath(0, BOOT(DETACHED));
    for (size_t i = 0; i < MANY; i++)
        runs[i] = START(NULL, .argv = LIST("sleep", "600"), .label = longest_label(i));
    for (size_t i = 0; i < MANY; i++) started(runs[i]);
}

static void more_than_a_socket_holds_is_handed_over(void **state) {
    (void)state;
    killed_after(run_jobs_with_the_longest_labels);
    with_jobs(ADOPT(will->ids[0]));
    assert_int_equal(inherited_count, MANY);
    for (size_t i = 0; i < MANY; i++) assert_string_equal(inherited[i]->label, longest_label(i));
    await_processes("sleep 600", MANY);
}

static void run_timed_jobs(void) {
    bequeath(0, BOOT(DETACHED));
    struct run *runs[] = {
        START("sleep 602 & exec sleep 603", .timeout_ms = SLOW(6000), .label = "overdue"),
        unread(START("sleep 0.5; echo >&2; exit 3", .soft_timeout_ms = SLOW(6000), .timeout_ms = SLOW(6000),
                     .label = "in time")),
        unread(START("sleep 0.5; echo >&2", .soft_timeout_ms = SLOW(6000), .label = "unwarned")),
        START("exec sleep 604", .soft_timeout_ms = SLOW(6000), .soft_signal = SIGTERM, .label = "soft"),
        START("exec sleep 605", .timeout_ms = SLOW(10000), .label = "later"),
    };
    for (size_t i = 0; i < COUNT_OF(runs); i++) WAIT_UNTIL(runs[i]->calls[ON_START]);
}

static void timeouts_run_on_and_spare_a_command_that_ended_in_time(void **state) {
    (void)state;
    killed_after(run_timed_jobs);
    wait_ms(SLOW(7000));
    with_jobs(ADOPT(will->ids[0]));
    assert_ends(labelled("overdue"), KILN_TIMEOUT, 124);
    assert_true(labelled("overdue")->result.wall_ms >= SLOW(7000));
    assert_ends(labelled("in time"), KILN_EXITED, 3);
    assert_succeeds(labelled("unwarned"));
    for (const char *const *label = LIST("in time", "unwarned"); *label; label++) {
        assert_false(labelled(*label)->result.soft_timeout || labelled(*label)->calls[ON_SOFT_TIMEOUT]);
        assert_in_range(labelled(*label)->result.wall_ms, 500, SLOW(6000));
    }
    assert_ends(labelled("soft"), KILN_SIGNALED, 128 + SIGTERM);
    assert_int_equal(labelled("soft")->calls[ON_SOFT_TIMEOUT], 1);
    assert_ends(labelled("later"), KILN_TIMEOUT, 124);
    await_processes("sleep 60[2-5]", 0);
}

/* ---- Confirming ---- */

#define CONFIRMING .flags = KILN_JOB_CONFIRM
#define CONFIRMED_BYTES 200000

static void confirm_a_part(struct run *run) {
    kiln_job_confirm(run->job, KILN_STDOUT, MIN(run->out.len, CONFIRMED_BYTES));
}

static void confirm_some_jobs(void) {
    kiln_sandbox *sandbox = bequeath(0, BOOT(DETACHED))->sandbox;
    struct run *numbers =
        START("seq 100000; exit 7", CONFIRMING, .window_bytes = 2 * WINDOW_BYTES, .label = "numbers");
    numbers->hooks[ON_OUTPUT] = confirm_a_part;
    assert_ends(numbers, KILN_EXITED, 7);

    struct run *stored = START("echo stored", CONFIRMING);
    uint64_t id = kiln_job_id(stored->job);
    assert_succeeds(stored);
    kiln_job_confirm_end(sandbox, id);

    struct run *cut = START("echo cut; exec sleep 606", CONFIRMING, .label = "cancelled");
    wait_for_output(cut, "cut\n");
    kiln_job_cancel(cut->job);
    assert_ends(START("exec sleep 607", CONFIRMING, .timeout_ms = 500, .label = "late"), KILN_TIMEOUT, 124);
    await_processes("sleep 60[67]", 0);
}

static void what_was_not_confirmed_comes_again(void **state) {
    (void)state;
    killed_after(confirm_some_jobs);
    with_jobs(ADOPT(will->ids[0]));
    struct run *numbers = labelled("numbers");
    assert_ends(numbers, KILN_EXITED, 7);
    assert_in_range(numbers->out.skipped_bytes, 1, CONFIRMED_BYTES);
    assert_string_equal(numbers->out.text, RUN("seq 100000")->out.text + numbers->out.skipped_bytes);
    assert_ends(labelled("cancelled"), KILN_CANCELLED, 137);
    assert_string_equal(labelled("cancelled")->out.text, "cut\n");
    assert_ends(labelled("late"), KILN_TIMEOUT, 124);
    for (size_t i = 0; i < inherited_count; i++)
        assert_string_not_equal(finished(inherited[i])->out.text, "stored\n");
}

static void of_a_fork_a_pause_and_a_kill_only_the_pause_waits_to_be_confirmed(void **state) {
    (void)state;
    struct box *box = BOOT(DETACHED), *copy;
    struct run *live = START("echo live; exec sleep 600", CONFIRMING), *done = START("true", CONFIRMING);
    uint64_t id = kiln_job_id(done->job);
    wait_for_output(live, "live\n");
    assert_succeeds(done);
    box_fork(box, 1, &copy);
    assert_int_equal(kiln_job_list_inherited(box_ready(copy)->sandbox, NULL, 0), 1);
    end(copy);

    rig.box = box;
    WAIT_UNTIL(!saving_owes_callback(box->sandbox));
    box_pause(box);
    WAIT_UNTIL(box->sandbox->saving.is_frozen);
    kiln_job_confirm_end(box->sandbox, id);
    wait_ms(100);
    assert_int_equal(box->sandbox->saving.phase, FREEZING);
    kiln_job_confirm(live->job, KILN_STDOUT, live->out.len);
    assert_saving_ends(box, 0);
    assert_true(box->save.has_memory);
    assert_saving_ends(box_resume(box, 0), 0);
    assert_prints(START("echo unconfirmed", CONFIRMING), "unconfirmed\n");
    end(box);
}

/* ---- Ways to die, and ways to start ---- */

static void start_a_reader(void) {
    started(START("read word; echo $word $(uname -n)", .flags = KILN_JOB_INPUT, .label = "reader"));
}

static void assert_reader_answers(const char *id) {
    type(labelled("reader"), "from\n");
    assert_prints(labelled("reader"), formatted("from %s\n", id));
}

static void assert_only_the_first_survives(void) {
    assert_only_the_first_is_listed();
    assert_string_equal(on_host("ls home/sandboxes"), formatted("%s\n", will->ids[0]));
    struct box *box = with_jobs(ADOPT(will->ids[0]));
    assert_reader_answers(will->ids[0]);
    end(box);
    assert_nothing_is_left();
}

/* The variant is the signal that the terminal sends. */
static void run_in_a_terminal(void) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    assert_true(terminal >= 0 && unlockpt(terminal) == 0 && setsid() > 0);
    assert_int_equal(ioctl(ioctl(terminal, TIOCGPTPEER, O_RDWR), TIOCSCTTY, 0), 0);
    signal(will->variant, SIG_DFL);
    BOOT();
    bequeath(0, BOOT(DETACHED));
    start_a_reader();
    assert_true(will->variant == SIGINT ? write(terminal, "\003", 1) == 1 : close(terminal) == 0);
    WAIT_UNTIL(false);
}

static void it_survives_ctrl_c_and_a_closed_terminal_and_others_do_not(void **state) {
    (void)state;
    static const int signals[] = {SIGINT, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        will->variant = signals[i];
        await_death(run_in_a_terminal, signals[i]);
        assert_only_the_first_survives();
    }
}

static void on_pool_change(kiln_pool *pool, const struct kiln_pool_status *status, void *data) {
    (void)pool;
    *(uint64_t *)data = status->ready;
}

static void take_one_from_a_pool(void) {
    static uint64_t ready;
    struct kiln_sandbox_options detached = {sizeof detached, DETACHED};
    struct kiln_pool_options pool = {sizeof pool, &detached, 1, 1, .on_change = on_pool_change, &ready};
    assert_int_equal(kiln_pool_open(rig.broker, &pool, NULL, NULL), 0);
    WAIT_UNTIL(ready);
    ready = 0;
    assert_string_equal(kiln_sandbox_origin(bequeath(0, BOOT(DETACHED))->sandbox), "pool");
    start_a_reader();
    WAIT_UNTIL(ready);
    assert_string_equal(on_host("ls home/sandboxes | wc -l"), "2\n");
}

static void one_from_a_pool_survives_and_one_that_waits_there_does_not(void **state) {
    (void)state;
    killed_after(take_one_from_a_pool);
    assert_only_the_first_survives();
}

static void restore_fork_and_resume(void) {
    struct box *source = bequeath(0, BOOT(DETACHED)), *copy;
    start_a_reader();
    assert_saving_ends(box_snapshot(source, "one"), 0);
    box_fork_with(source, 1, &copy, (struct kiln_sandbox_options){DETACHED});
    bequeath(1, box_ready(copy));
    assert_saving_ends(box_pause(source), 0);
    bequeath(2, BOOT(.snapshot = "one", DETACHED));
    assert_saving_ends(box_resume(source, 0), 0);
}

static void resumed_forked_and_restored_ones_are_adopted_and_can_be_saved_again(void **state) {
    (void)state;
    killed_after(restore_fork_and_resume);
    assert_int_equal(strlen(listed()), 3 * (SANDBOX_ID_LEN + 1));
    assert_string_equal(on_host("ls home/snapshots"), "one\n");
    for (size_t i = 0; i < 3; i++) {
        struct box *box = with_jobs(ADOPT(will->ids[i]));
        if (i == 1) {
            assert_saving_ends(box_pause(box), 0);
            assert_saving_ends(box_resume(box, 0), 0);
        }
        assert_reader_answers(will->ids[i]);
        end(box);
    }
    assert_int_equal(kiln_snapshot_remove(rig.broker, "one", NULL), 0);
    assert_nothing_is_left();
}

/* ---- Moments to die ---- */

static void start_counting(void) {
    bequeath(0, BOOT(DETACHED));
    started(START("while :; do seq 20000; sleep 0.1; done", .label = "counter"));
}

/* The variant is the phase. This runs before each wait of the loop, so that none passes unseen. */
static void die_in_phase(uv_prepare_t *watcher) {
    const struct saving *saving = watcher->data;
    if (saving->phase != NOT_SAVING && (!saving->is_freeze_sent || (int)saving->phase < will->variant))
        return;
    if (saving->phase == FREEZING) usleep(300000); /* for the guest to stop its jobs */
    raise(SIGKILL);
}

static void await_phase(const struct box *box) {
    uv_prepare_t watcher = {.data = &box->sandbox->saving};
    uv_prepare_init(&rig.loop, &watcher);
    uv_prepare_start(&watcher, die_in_phase);
    WAIT_UNTIL(false);
}

static void begin_a_snapshot(void) {
    await_phase(box_snapshot(box_ready(ADOPT(will->ids[0])), formatted("at-%d", will->variant)));
}

static void begin_a_fork(void) {
    struct box *source = box_ready(ADOPT(will->ids[0])), *copy;
    box_fork_with(source, 1, &copy, (struct kiln_sandbox_options){DETACHED});
    await_phase(source);
}

static void begin_a_pause(void) {
    await_phase(box_pause(box_ready(ADOPT(will->ids[0]))));
}

static void begin_a_resume(void) {
    struct box *box = CREATE(.snapshot = will->ids[0], .flags = KILN_SANDBOX_RESUME | KILN_SANDBOX_DETACHED);
    WAIT_UNTIL(!will->variant || box->sandbox->link.phase >= LINK_GREETING);
}

static void assert_runs_on(void) {
    assert_only_the_first_is_listed();
    struct box *box = with_jobs(ADOPT(will->ids[0]));
    assert_still_counts(labelled("counter"));
    let_go(box);
    assert_string_equal(on_host("ls home/sandboxes"), formatted("%s\n", will->ids[0]));
}

static void a_death_during_a_snapshot_or_a_fork_leaves_it_running(void **state) {
    (void)state;
    killed_after(start_counting);
    for (will->variant = FREEZING; will->variant <= FLUSHING; will->variant++) {
        killed_after(begin_a_snapshot);
        assert_runs_on();
    }
    /* While it is written, and while the copy starts. */
    for (will->variant = WRITING; will->variant <= FLUSHING; will->variant++) {
        killed_after(begin_a_fork);
        assert_runs_on();
    }
    end(ADOPT(will->ids[0]));

    assert_string_equal(on_host("ls home/snapshots; ls home/snapshots/.drafts"),
                        formatted("at-%d\nat-%d\n", WRITING, FLUSHING));
    with_jobs(CREATE(.snapshot = formatted("at-%d", WRITING)));
    assert_still_counts(labelled("counter"));
}

static void a_death_during_a_pause_or_a_resume_leaves_it_running_or_paused(void **state) {
    (void)state;
    killed_after(start_counting);
    will->variant = FREEZING;
    killed_after(begin_a_pause);
    assert_runs_on();

    will->variant = WRITING;
    killed_after(begin_a_pause);
    for (will->variant = 0; will->variant < 2; will->variant++) {
        assert_string_equal(listed(), "");
        assert_string_equal(on_host("ls home/snapshots"), formatted("%s\n", will->ids[0]));
        killed_after(begin_a_resume);
    }
    assert_string_equal(listed(), "");
    struct box *box = with_jobs(CREATE(.snapshot = will->ids[0], .flags = KILN_SANDBOX_RESUME));
    assert_still_counts(labelled("counter"));
    end(box);
    assert_nothing_is_left();
}

static void begin_a_start(void) {
    struct box *box = CREATE(DETACHED);
    WAIT_UNTIL(!will->variant || box->sandbox->link.phase >= LINK_GREETING);
}

static void a_death_during_a_start_leaves_nothing(void **state) {
    (void)state;
    for (will->variant = 0; will->variant < 2; will->variant++) {
        killed_after(begin_a_start);
        assert_string_equal(listed(), "");
        assert_nothing_is_left();
    }
}

/* ---- Lifetimes ---- */

static void shorten_the_lifetime(void) {
    struct box *box = bequeath(0, BOOT(DETACHED, .on_lifetime = will->variant ? on_lifetime : NULL));
    started(START("while :; do date +%s%3N; sleep 0.1; done >ticks", .label = "clock"));
    assert_int_equal(kiln_sandbox_set_lifetime(box->sandbox, 1000, NULL), 0);
}

static void the_lifetime_ends_it_with_no_broker_there(void **state) {
    (void)state;
    killed_after(shorten_the_lifetime);
    assert_nothing_is_left();
    assert_refused(kiln_sandbox_adopt(rig.broker, will->ids[0], NULL, NULL, &err), ENOENT);
}

static void an_adopter_keeps_the_lifetime_or_sets_another(void **state) {
    (void)state;
    struct box *box = bequeath(0, BOOT(DETACHED));
    let_go(box);
    box = ADOPT(will->ids[0], .lifetime_ms = SLOW(5000));
    WAIT_UNTIL(!box->sandbox->kept.vm.awaits_answer);
    let_go(box);
    assert_box_ends(ADOPT(will->ids[0]), KILN_LIFETIME, ETIME);
}

static uint64_t cpu_ticks_of(pid_t pid) {
    return strtoull(on_host(formatted("awk '{ print $14 + $15 }' /proc/%d/stat", pid)), NULL, 10);
}

/* The guest's clock job would keep a running VM busy. */
static void await_standstill(pid_t vmm) {
    uint64_t before;
    WAIT_UNTIL((before = cpu_ticks_of(vmm), wait_ms(1500), cpu_ticks_of(vmm) == before));
}

static void hear_of_the_lifetime(void) {
    ADOPT(will->ids[0], .on_lifetime = on_lifetime);
    WAIT_UNTIL(lifetime_calls);
}

static void with_on_lifetime_it_stands_still_until_an_adopter_has_paused_it(void **state) {
    (void)state;
    will->variant = true;
    killed_after(shorten_the_lifetime);
    pid_t vmm = vmm_named(will->ids[0]);
    await_standstill(vmm);
    killed_after(hear_of_the_lifetime);
    await_standstill(vmm);

    struct box *box = with_jobs(ADOPT(will->ids[0], .on_lifetime = on_lifetime));
    WAIT_UNTIL(lifetime_calls);
    assert_saving_ends(box_pause(box), 0);
    assert_true(box->save.has_memory);
    assert_saving_ends(box_resume(box, 0), 0);
    let_go(box);

    with_jobs(ADOPT(will->ids[0], .on_lifetime = on_lifetime));
    uint64_t now_ms = wall_clock_ms();
    WAIT_UNTIL(number_from(START("tail -1 ticks")) > now_ms);
    assert_non_null(labelled("clock")->job);
    assert_int_equal(lifetime_calls, 1);
}

/* ---- Refusals and strays ---- */

static void one_broker_has_it_at_a_time_and_a_close_passes_it_on(void **state) {
    (void)state;
    struct box *first = bequeath(0, BOOT(DETACHED));
    struct run *run = started(START("read word; echo $word", .flags = KILN_JOB_INPUT, .label = "reader"));
    assert_string_equal(listed(), "");
    assert_box_ends(ADOPT(will->ids[0]), KILN_FAILED, EBUSY);
    end(ADOPT(will->ids[0]));
    assert_refused(kiln_sandbox_adopt(rig.broker, "../sandboxes/abc", NULL, NULL, &err), EINVAL);
    assert_refused(kiln_sandbox_adopt(rig.broker, NULL, NULL, NULL, &err), EINVAL);
    assert_refused(kiln_sandbox_adopt(rig.broker, "nobodyhasthisone", NULL, NULL, &err), ENOENT);

    box_snapshot(first, "closing");
    kiln_broker_close(TAKE(rig.broker));
    assert_saving_ends(first, 0);
    assert_box_ends(first, KILN_CANCELLED, 0);
    assert_ends(run, KILN_CANCELLED, 137);

    assert_int_equal(kiln_broker_open(&rig.loop, NULL, &rig.broker, NULL), 0);
    struct box *second = ADOPT(will->ids[0]);
    struct kiln_job_options early = {sizeof early, .argv = LIST("true")};
    assert_refused(kiln_job_start(second->sandbox, &early, NULL, &err), EBUSY);
    with_jobs(second);
    type(labelled("reader"), "mine\n");
    assert_prints(labelled("reader"), "mine\n");
    kiln_sandbox_shutdown(second->sandbox);
    assert_box_ends(second, KILN_EXITED, 0);
}

static void pass_for_a_later_kiln(void) {
    AUTO_CLOSE int fd = dial_socket(formatted("home/sandboxes/%s/" KEEPER_SOCKET, will->ids[0]));
    AUTO(buffer_free) struct buffer in = {0};
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct control report;
    assert_int_equal(control_send(fd, &(struct control){CONTROL_KNOCK, .knock = {CONTROL_VERSION + 1, true}}),
                     0);
    assert_int_equal(control_await(fd, PATIENCE_MS / 1000, &in, &reader, &report), 0);
}

static pid_t first_keeper(void) {
    AUTO_CLOSE int fd = dial_socket(formatted("home/sandboxes/%s/" KEEPER_SOCKET, will->ids[0]));
    struct ucred keeper;
    assert_int_equal(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &keeper, &(socklen_t){sizeof keeper}), 0);
    return keeper.pid;
}

static void what_a_later_kiln_left_is_spared_and_what_a_killed_keeper_left_is_removed(void **state) {
    (void)state;
    killed_after(start_counting);
    killed_after(pass_for_a_later_kiln);
    struct box *refused = ADOPT(will->ids[0]);
    assert_box_ends(refused, KILN_FAILED, ENOTSUP);
    assert_contains(refused->error.remedy, "later kiln");
    assert_only_the_first_is_listed();

    assert_int_equal(kill(first_keeper(), SIGKILL), 0);
    WAIT_UNTIL(count_descendants() == 0);
    assert_contains(leftovers(), will->ids[0]);
    assert_string_equal(listed(), "");
    assert_nothing_is_left();
}

static void one_that_is_lost_or_killed_during_its_adoption_is_gone(void **state) {
    (void)state;
    killed_after(start_counting);
    end(ADOPT(will->ids[0]));
    assert_nothing_is_left();

    killed_after(start_counting);
    pid_t vmm = vmm_named(will->ids[0]);
    assert_int_equal(kill(vmm, SIGSTOP), 0);
    struct box *box = ADOPT(will->ids[0]);
    WAIT_UNTIL(!box->sandbox->kept.vm.awaits_answer);
    assert_int_equal(kill(vmm, SIGKILL), 0);
    assert_box_ends(box, KILN_FAILED, ENOENT);
    assert_nothing_is_left();
}

static void one_whose_keeper_or_guest_is_stuck_is_listed_and_left_alone(void **state) {
    (void)state;
    killed_after(start_counting);
    pid_t keeper = first_keeper(), vmm = vmm_named(will->ids[0]);
    assert_int_equal(kill(keeper, SIGSTOP), 0);
    assert_only_the_first_is_listed();
    assert_box_ends(ADOPT(will->ids[0], .silence_ms = 300), KILN_FAILED, ETIMEDOUT);
    let_go(ADOPT(will->ids[0]));
    assert_int_equal(kill(keeper, SIGCONT), 0);

    assert_only_the_first_is_listed();
    assert_int_equal(kill(vmm, SIGSTOP), 0);
    assert_box_ends(ADOPT(will->ids[0], .silence_ms = 1000), KILN_FAILED, ETIMEDOUT);
    assert_int_equal(kill(vmm, SIGCONT), 0);
    assert_runs_on();
}

/* ---- The program ---- */

/* A predecessor's keepers become this process's children, where they would otherwise be init's. */
static void reap(uv_timer_t *timer) {
    (void)timer;
    while (waitpid(-1, NULL, WNOHANG) > 0) continue;
}

static int before(void **state) {
    *will = (struct will){0};
    lifetime_calls = inherited_count = 0;
    uv_timer_init(&rig.loop, &reaper);
    uv_timer_start(&reaper, reap, 100, 100);
    return rig_before_test(state);
}

static void kill_leftover(const char *id, void *data) {
    (void)data;
    ADOPT(id);
}

static void on_reaper_closed(uv_handle_t *handle) {
    handle->data = NULL;
}

static int after(void **state) {
    if (rig.broker) kiln_sandbox_list_detached(rig.broker, kill_leftover, NULL, NULL);
    int status = rig_after_test(state);
    on_host("rm -rf home/snapshots");
    reaper.data = &reaper;
    uv_close((uv_handle_t *)&reaper, on_reaper_closed);
    WAIT_UNTIL(!reaper.data);
    return status;
}

#define HEIR(name) cmocka_unit_test_setup_teardown(name, before, after)

int main(int argc, char **argv) {
    (void)argc;
    will = mmap(NULL, sizeof *will, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const struct CMUnitTest tests[] = {
        HEIR(commands_go_on_with_their_labels_output_input_and_status),
        HEIR(more_than_a_socket_holds_is_handed_over),
        HEIR(timeouts_run_on_and_spare_a_command_that_ended_in_time),
        HEIR(what_was_not_confirmed_comes_again),
        HEIR(of_a_fork_a_pause_and_a_kill_only_the_pause_waits_to_be_confirmed),
        HEIR(it_survives_ctrl_c_and_a_closed_terminal_and_others_do_not),
        HEIR(one_from_a_pool_survives_and_one_that_waits_there_does_not),
        HEIR(resumed_forked_and_restored_ones_are_adopted_and_can_be_saved_again),
        HEIR(a_death_during_a_snapshot_or_a_fork_leaves_it_running),
        HEIR(a_death_during_a_pause_or_a_resume_leaves_it_running_or_paused),
        HEIR(a_death_during_a_start_leaves_nothing),
        HEIR(the_lifetime_ends_it_with_no_broker_there),
        HEIR(an_adopter_keeps_the_lifetime_or_sets_another),
        HEIR(with_on_lifetime_it_stands_still_until_an_adopter_has_paused_it),
        HEIR(one_broker_has_it_at_a_time_and_a_close_passes_it_on),
        HEIR(what_a_later_kiln_left_is_spared_and_what_a_killed_keeper_left_is_removed),
        HEIR(one_that_is_lost_or_killed_during_its_adoption_is_gone),
        HEIR(one_whose_keeper_or_guest_is_stuck_is_listed_and_left_alone),
    };
    return RUN_TESTS(tests, argv);
}
