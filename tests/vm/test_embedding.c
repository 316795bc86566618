/* The library's promises to the program that it is linked into: the blocking interface, failed allocations,
 * signals and threads. */
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <kiln.h>
#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <uv.h>

#include <cmocka.h>

#define PATIENCE_MS 120000

/* ---- An allocator that fails once, on demand, for the library and all that it calls but libuv ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the sanitizer's own entry points */
void *__interceptor_malloc(size_t size);
void *__interceptor_calloc(size_t count, size_t size);
void *__interceptor_realloc(void *memory, size_t size);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static atomic_int countdown; /* the allocation that takes it to 0 fails */

__attribute__((no_sanitize("address", "undefined"))) static bool must_fail(void) {
    if (countdown <= 0 || --countdown > 0) return false;
    errno = ENOMEM;
    return true;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved ones */
__attribute__((no_sanitize("address", "undefined"))) void *malloc(size_t size) {
    return must_fail() ? NULL : __interceptor_malloc(size);
}

void *calloc(size_t count, size_t size) {
    return must_fail() ? NULL : __interceptor_calloc(count, size);
}

void *realloc(void *memory, size_t size) {
    return must_fail() ? NULL : __interceptor_realloc(memory, size);
}

char *strdup(const char *text) {
    char *copy = malloc(strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* Runs a scenario with its first allocation failing, then its second, and so on until it has none left to
 * fail. It must succeed or say that memory ran out, and leak nothing. */
static void fail_each_allocation(int (*scenario)(void *state, kiln_error *err), void *state, int at_least) {
    int nth = 0;
    for (bool has_failed_one = true; has_failed_one;) {
        kiln_error err = {0};
        countdown = ++nth;
        int status = scenario(state, &err);
        has_failed_one = atomic_exchange(&countdown, 0) <= 0;
        if (status < 0 && (!has_failed_one || err.code != ENOMEM))
            fail_msg("at allocation %d: %s", nth, err.message);
    }
    assert_true(nth > at_least);
}

/* ---- Scenarios ---- */

static int count_fds(void) {
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static int start_and_close(void *state, kiln_error *err) {
    uv_loop_t *loop = state;
    kiln_broker *broker = NULL;
    kiln_sandbox *sandbox;
    struct kiln_job_options job = {sizeof job, (const char *const[]){"true", NULL}, .timeout_ms = 1000};
    struct kiln_file_options file = {sizeof file, "/etc", .other_path = "/nonexistent/etc"};
    struct kiln_attach_options attach = {sizeof attach, "/nonexistent/socket", .user = "user"};
    bool failed =
        kiln_broker_open(loop, NULL, &broker, err) < 0 ||
        kiln_sandbox_attach(broker, &attach, NULL, err) < 0 ||
        kiln_sandbox_create(broker, NULL, &sandbox, err) < 0 ||
        kiln_job_start(sandbox, &job, NULL, err) < 0 || kiln_file_list(sandbox, &file, NULL, err) < 0 ||
        kiln_file_get(sandbox, &file, NULL, err) < 0 || kiln_stats_watch(sandbox, NULL, NULL, err) < 0;
    kiln_broker_close(broker);
    uv_run(loop, UV_RUN_DEFAULT);
    return failed ? -1 : 0;
}

static int echo_input(void *state, kiln_error *err) {
    static char input[600 * KIB];
    for (size_t i = 0; i < sizeof input; i++) input[i] = (char)(i % 251);
    struct kiln_job_options cat = {sizeof cat, (const char *const[]){"cat", NULL}, .timeout_ms = PATIENCE_MS};
    const struct kiln_capture *capture;
    if (kiln_sync_run(state, &cat, input, sizeof input, &capture, err) < 0) return -1;
    if (capture->result->error) *err = *capture->result->error;
    bool is_whole = capture->out_len == sizeof input && memcmp(capture->out, input, sizeof input) == 0;
    return capture->result->exit_code == 0 && is_whole ? 0 : -1;
}

static int copy_there_and_back(void *state, kiln_error *err) {
    char back[PATH_MAX], sent[256], received[256];
    text_format(back, sizeof back, "%s/copy", getenv("KILN_HOME"));
    unlink(back);
    if (kiln_sync_put(state, "/etc/passwd", "copy", PATIENCE_MS, err) < 0 ||
        kiln_sync_get(state, "copy", back, PATIENCE_MS, err) < 0)
        return -1;
    read_text_at(AT_FDCWD, "/etc/passwd", sent, sizeof sent);
    return read_text_at(AT_FDCWD, back, received, sizeof received) < 0 || strcmp(sent, received) != 0 ? -1
                                                                                                      : 0;
}

static const struct kiln_capture *shell(kiln_sync *sync, const char *line, uint64_t timeout_ms) {
    const struct kiln_capture *capture;
    kiln_error err;
    if (kiln_sync_shell(sync, line, timeout_ms, &capture, &err) < 0) fail_msg("%s", err.message);
    return capture;
}

/* ---- Tests ---- */

static void blocking_run_returns_both_outputs_and_the_status(void **state) {
    const struct kiln_capture *capture = shell(*state, "printf 'a\\0b'; echo oops >&2; exit 3", 0);
    assert_int_equal(capture->result->exit_code, 3);
    assert_int_equal(capture->out_len, 3);
    assert_memory_equal(capture->out, "a\0b", 4);
    assert_string_equal(capture->err, "oops\n");
}

static void one_commands_output_can_be_the_next_ones_input(void **state) {
    const struct kiln_capture *capture = shell(*state, "seq 200000", 0);
    struct kiln_job_options count = {sizeof count, .argv = (const char *const[]){"wc", "-l", NULL}};
    assert_int_equal(kiln_sync_run(*state, &count, capture->out, capture->out_len, &capture, NULL), 0);
    assert_string_equal(capture->out, "200000\n");
}

static void blocking_timeout_keeps_the_output_and_the_sandbox(void **state) {
    const struct kiln_capture *capture = shell(*state, "echo early; exec sleep 600", 3000);
    assert_int_equal(capture->result->reason, KILN_TIMEOUT);
    assert_non_null(strstr(capture->result->error->message, "timeout of 3 s"));
    assert_string_equal(capture->out, "early\n");
    assert_string_equal(shell(*state, "pgrep -c sleep", 0)->out, "0\n");
}

static void failed_blocking_copy_gives_its_cause(void **state) {
    kiln_error err;
    assert_int_equal(kiln_sync_get(*state, "/no/such/file", "/nonexistent/file", 0, &err), -1);
    assert_int_equal(err.code, ENOENT);
    assert_non_null(strstr(err.message, "/no/such/file"));
}

static void failed_allocation_in_a_command_spares_the_sandbox(void **state) {
    fail_each_allocation(echo_input, *state, 5);
}

static void failed_allocation_in_a_copy_spares_the_sandbox(void **state) {
    fail_each_allocation(copy_there_and_back, *state, 10);
}

static void failed_allocation_while_starting_leaves_nothing(void **state) {
    (void)state;
    uv_loop_t loop;
    assert_int_equal(uv_loop_init(&loop), 0);
    int fds_before = count_fds();
    fail_each_allocation(start_and_close, &loop, 30);
    assert_int_equal(count_fds(), fds_before);
    assert_int_equal(uv_loop_close(&loop), 0);
}

static void ended_sandbox_says_why_at_the_next_call(void **state) {
    (void)state;
    kiln_sync *sync;
    kiln_error err;
    assert_int_equal(kiln_sync_open(NULL, NULL, &sync, &err), 0);
    assert_int_equal(shell(sync, "echo c | sudo tee /proc/sysrq-trigger", 0)->result->reason, KILN_VM_LOST);
    assert_int_equal(kiln_sync_shell(sync, "true", 0, NULL, &err), -1);
    assert_non_null(strstr(err.message, "panicked"));
    kiln_sync_close(sync);
}

static void *run_on_own_vm(void *data) {
    kiln_sync *sync;
    const struct kiln_capture *capture;
    if (kiln_sync_open(NULL, NULL, &sync, NULL) == 0 &&
        kiln_sync_shell(sync, "uname -n", PATIENCE_MS, &capture, NULL) == 0)
        text_format(data, NAME_MAX, "%s", capture->out);
    kiln_sync_close(sync);
    return NULL;
}

static void threads_run_side_by_side_while_sigchld_is_ignored(void **state) {
    (void)state;
    char names[2][NAME_MAX] = {"", ""};
    pthread_t threads[2];
    signal(SIGCHLD, SIG_IGN);
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_on_own_vm, names[i]), 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);

    assert_ptr_equal(signal(SIGCHLD, SIG_DFL), SIG_IGN);
    assert_ptr_equal(signal(SIGPIPE, SIG_DFL), SIG_DFL);
    assert_true(names[0][0] && names[1][0]);
    assert_string_not_equal(names[0], names[1]);
}

static int open_vm(void **state) {
    struct kiln_sandbox_options options = {sizeof options, .compression = KILN_COMPRESS_ALWAYS};
    return kiln_sync_open(NULL, &options, (kiln_sync **)state, NULL);
}

static int close_vm(void **state) {
    kiln_sync_close(*state);
    return 0;
}

int main(void) {
    /* libuv aborts when an allocation of its own fails. */
    uv_replace_allocator(__interceptor_malloc, __interceptor_realloc, __interceptor_calloc, free);
    signal(SIGPIPE, SIG_DFL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocking_run_returns_both_outputs_and_the_status),
        cmocka_unit_test(one_commands_output_can_be_the_next_ones_input),
        cmocka_unit_test(blocking_timeout_keeps_the_output_and_the_sandbox),
        cmocka_unit_test(failed_blocking_copy_gives_its_cause),
        cmocka_unit_test(failed_allocation_in_a_command_spares_the_sandbox),
        cmocka_unit_test(failed_allocation_in_a_copy_spares_the_sandbox),
        cmocka_unit_test(failed_allocation_while_starting_leaves_nothing),
        cmocka_unit_test(ended_sandbox_says_why_at_the_next_call),
        cmocka_unit_test(threads_run_side_by_side_while_sigchld_is_ignored),
    };
    return cmocka_run_group_tests(tests, open_vm, close_vm);
}
