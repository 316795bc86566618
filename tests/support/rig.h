/* Drives real sandboxes through kiln.h, so that a test reads from top to bottom.
 *
 * A box is a sandbox with a record of its callbacks, and a run is the same for a job. Both last until the
 * test's end, when whatever still runs is killed. The rig also fails any test in which a callback breaks the
 * rules at the top of kiln.h. Tests run in a temporary folder, which holds their KILN_HOME; its templates are
 * those of the whole run. */
#pragma once

#include "protocol/base/io.h"
#include "protocol/base/macros.h"
#include <errno.h>
#include <kiln.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include <cmocka.h>

/* Only a failing test waits this long, so it can be generous to a busy machine. */
#define PATIENCE_MS (getenv("KILN_TEST_NESTED") ? 400000U : 120000U)

/* A time that is ample for what it is meant to allow, on the machine that the tests are on. */
#define SLOW(ms) (getenv("KILN_TEST_NESTED") ? 8 * (uint64_t)(ms) : (ms))

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

struct last_save {
    bool is_under_way, has_memory;
    uint64_t stored_bytes;
    kiln_error error; /* zeros for none */
};

struct box {
    kiln_sandbox *sandbox; /* NULL once it has ended */
    bool is_ready;
    enum kiln_reason reason;
    kiln_error error; /* zeros for none */
    char *console;
    void (*hook)(struct box *box);      /* called inside on_ready and on_end */
    struct last_save save;              /* the latest snapshot, pause or resume */
    void (*save_hook)(struct box *box); /* called inside the callback of that */

    size_t live_runs;
    struct box *next;
};

struct output {
    char *text; /* ends with a NUL */
    size_t len;
    FILE *stream;
    uint64_t skipped_bytes; /* by the offset of the latest bytes, those that never came here */
};

enum event { ON_START, ON_OUTPUT, ON_WRITABLE, ON_SOFT_TIMEOUT, ON_DONE, EVENT_COUNT };

struct run {
    kiln_job *job;          /* NULL once it is done */
    struct output out, err; /* `out` also gets a line for each entry, change and deed */
    size_t calls[EVENT_COUNT];
    int pid;
    char *label;
    struct kiln_entry entry; /* the latest, without its texts */
    struct kiln_stats stats; /* the latest */
    uint32_t traced_pid;     /* the latest */
    struct kiln_result result;
    kiln_error error; /* zeros for none */

    /* Called inside each such callback; entries, changes and stats count as output. */
    void (*hooks[EVENT_COUNT])(struct run *run);

    struct box *box;
    struct run *next;
};

extern struct vm_rig {
    uv_loop_t loop;
    kiln_broker *broker; /* lasts as long as the shared sandbox; a test that closes it sets this to NULL */
    struct box *box;     /* where new jobs go: the test's latest, else the shared one */
} rig;

/* ---- Programs ---- */

#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_before_test, rig_after_test)
/* The rest are the options of a sandbox that the tests share, which boots when the first of them uses it.
 * A pattern such as "*pause*" on the command line chooses tests. */
#define RUN_TESTS(tests, argv, ...)                                                      \
    (rig_configure((argv)[1], (struct kiln_sandbox_options){.data = NULL, __VA_ARGS__}), \
     cmocka_run_group_tests(tests, rig_before_all, rig_after_all))

void rig_configure(const char *pattern, struct kiln_sandbox_options shared);
int rig_before_all(void **state);
int rig_before_test(void **state);
int rig_after_test(void **state);
int rig_after_all(void **state);

/* ---- Waiting, with the loop running ---- */

#define WAIT_UNTIL(condition)                                                 \
    for (uint64_t deadline_ms_ = monotonic_ms() + PATIENCE_MS; !(condition);) \
    rig_turn(deadline_ms_, #condition)

void rig_turn(uint64_t deadline_ms, const char *awaited);
void wait_ms(uint64_t ms);
void wait_for_output(const struct run *run, const char *part);

/* ---- Sandboxes ---- */

/* These take a kiln_sandbox_options' members. BOOT also waits until the sandbox is ready. */
#define CREATE(...) box_create((struct kiln_sandbox_options){.data = NULL, __VA_ARGS__})
#define BOOT(...) box_ready(CREATE(__VA_ARGS__))
#define ADOPT(id, ...) box_adopt(id, (struct kiln_sandbox_options){.data = NULL, __VA_ARGS__})

struct box *box_create(struct kiln_sandbox_options options);
struct box *box_adopt(const char *id, struct kiln_sandbox_options options);
struct box *box_ready(struct box *box);
/* The one that new jobs go to. */
kiln_sandbox *current_sandbox(void);
/* Makes the shared sandbox the test's own, to end. A later test gets a new one. */
struct box *take_shared_box(void);
/* Waits for the end. */
void assert_box_ends(const struct box *box, enum kiln_reason reason, int error_code);

/* These return their box at once. */
struct box *box_snapshot(struct box *box, const char *name);
struct box *box_pause(struct box *box);
struct box *box_save_disk(struct box *box, const char *name);
struct box *box_resume(struct box *box, uint64_t flags);
/* Waits for the callback of one of those. */
void assert_saving_ends(const struct box *box, int error_code);
void box_fork(struct box *source, size_t count, struct box **copies);
void box_fork_with(struct box *source, size_t count, struct box **copies,
                   struct kiln_sandbox_options options);

/* ---- Jobs ---- */

/* These take a script for sh, or NULL to use .argv, and then a kiln_job_options' members. */
#define START(script, ...) run_command(script, (struct kiln_job_options){.data = NULL, __VA_ARGS__})
#define RUN(...) finished(START(__VA_ARGS__))
/* As in FILE_JOB(read, "notes", .user = "root"). A watch with an attribute_prefix shows entries too. */
#define FILE_JOB(verb, guest_path, ...) \
    run_file_call(kiln_file_##verb, (struct kiln_file_options){.path = (guest_path), __VA_ARGS__})

struct run *run_command(const char *script, struct kiln_job_options options);
struct run *run_file_call(kiln_file_call *call, struct kiln_file_options options);
struct run *run_adopt(uint64_t id);
struct run *run_stats(uint64_t interval_ms);
struct run *run_trace(void);

/* These wait, and return their argument. */
struct run *started(struct run *run);
struct run *finished(struct run *run);
struct run *fed(struct run *run, const void *bytes, size_t len); /* then closes the input */

/* Writes input that there must be room for. */
void type(const struct run *run, const char *text);

/* These wait for the job's end. */
void assert_ends(struct run *run, enum kiln_reason reason, int exit_code);
void assert_succeeds(struct run *run);
void assert_fails(struct run *run, int error_code);
void assert_prints(struct run *run, const char *expected);
uint64_t number_from(struct run *run);

#define COUNTER "i=0; while :; do seq $((i + 1)) $((i += 500)); sleep 0.01; done"
/* Its whole lines so far are the numbers from `first` on. */
void assert_counts_up(const struct run *run, uint64_t first);

/* Waits until the guest has this many processes whose whole command line matches the expression. */
void await_processes(const char *expression, uint64_t count);

void assert_contains(const char *text, const char *part);
/* `call` is given `&err`. */
#define assert_refused(call, error_code)          \
    do {                                          \
        kiln_error err = {0};                     \
        assert_int_equal(call, -1);               \
        assert_int_equal(err.code, error_code);   \
        assert_string_not_equal(err.message, ""); \
    } while (0)

/* ---- The host ---- */

/* Runs a script that must succeed, and returns its output, which is good until the next call. */
const char *on_host(const char *script);
/* Good for the next seven calls. */
PRINTF_LIKE(1) const char *formatted(const char *format, ...);
/* Bytes that do not compress, the same on each call; at most 8 MiB. */
const uint8_t *noise(size_t len);
uint64_t wall_clock_ms(void);
size_t heap_bytes(void);
size_t count_descriptors(void);
size_t count_descendants(void);
/* The descendant that runs this box's VM. */
pid_t vmm_of(const struct box *box);
pid_t vmm_named(const char *id);
