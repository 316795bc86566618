/* Cells through kiln.h: their turns, their limits, and what becomes of a context with its sandbox. */
#include "tests/support/rig.h"

#define MAX_CELLS 300

/* A cell with a record of its callbacks. */
static struct cell {
    kiln_cell *cell; /* NULL once it is done */
    char out[256], text[256], notices[512], name[64], value[512];
    size_t out_bytes;
    struct kiln_cell_result result;
} cells[MAX_CELLS];
static size_t cell_count;

#define APPEND(array, ...) snprintf((array) + strlen(array), sizeof(array) - strlen(array), __VA_ARGS__)

static void on_output(kiln_cell *cell, enum kiln_output from, const char *text, size_t len, void *data) {
    (void)cell, (void)from;
    struct cell *record = data;
    APPEND(record->out, "%.*s", (int)len, text);
    record->out_bytes += len;
}

static void on_display(kiln_cell *cell, const struct kiln_display *display, void *data) {
    (void)cell;
    for (const struct kiln_format *format = display->formats; format->name; format++)
        APPEND(((struct cell *)data)->text, "%s", format->value);
}

static void on_notice(kiln_cell *cell, const char *notice, void *data) {
    (void)cell;
    APPEND(((struct cell *)data)->notices, "%s\n", notice);
}

static void on_done(kiln_cell *cell, const struct kiln_cell_result *result, void *data) {
    struct cell *record = data;
    assert_ptr_equal(record->cell, cell);
    record->cell = NULL;
    record->result = *result;
    APPEND(record->name, "%s", OR_DEFAULT(result->name, ""));
    APPEND(record->value, "%s", OR_DEFAULT(result->value, ""));
}

static struct cell *start_cell(struct kiln_cell_options options) {
    struct cell *record = &cells[cell_count++ % MAX_CELLS];
    *record = (struct cell){0};
    options.size = sizeof options;
    options.on_output = on_output;
    options.on_display = on_display;
    options.on_notice = on_notice;
    options.on_done = on_done;
    options.data = record;
    assert_int_equal(kiln_cell_run(current_sandbox(), &options, &record->cell, NULL), 0);
    return record;
}

#define CELL(text, ...) start_cell((struct kiln_cell_options){.code = (text), __VA_ARGS__})

static struct cell *ended(struct cell *cell, enum kiln_reason reason, const char *name) {
    WAIT_UNTIL(!cell->cell);
    assert_string_equal(cell->name, name);
    assert_int_equal(cell->result.reason, reason);
    return cell;
}

static const char *value_of(struct cell *cell) {
    return ended(cell, KILN_EXITED, "")->text;
}

static struct cell *running(struct cell *cell) {
    WAIT_UNTIL(cell->out_bytes);
    return cell;
}

struct made {
    bool is_done;
    char id[64], workdir[64];
    kiln_error error;
};

static void on_made(kiln_sandbox *sandbox, const struct kiln_context *context, const kiln_error *error,
                    void *data) {
    (void)sandbox;
    struct made *made = data;
    made->is_done = true;
    if (error) made->error = *error;
    if (context) APPEND(made->id, "%s", context->id);
    if (context) APPEND(made->workdir, "%s", context->workdir);
}

static struct made make_context(const char *language, const char *workdir, const char *user) {
    struct made made = {0};
    struct kiln_context_options options = {sizeof options, language, workdir, user, on_made, &made};
    assert_int_equal(kiln_context_create(current_sandbox(), &options, NULL), 0);
    WAIT_UNTIL(made.is_done);
    return made;
}

static void add_id(const struct kiln_context *context, void *ids) {
    APPEND(*(char(*)[256])ids, "%s ", context->id);
}

static const char *listed_contexts(void) {
    char ids[256] = "";
    kiln_context_list(current_sandbox(), add_id, &ids);
    return formatted("%s", ids);
}

#define DEFAULTS "python javascript typescript bash "
#define SLEEPER "print('on'); import time; time.sleep(600)"

static void cells_take_turns_in_order_and_a_full_queue_refuses(void **state) {
    (void)state;
    struct cell *first = running(CELL("turns = []; " SLEEPER)), *waiting[256];
    for (int i = 0; i < 256; i++)
        waiting[i] = CELL(formatted("turns.append(%d)", i), .timeout_ms = SLOW(60000));
    struct kiln_cell_options more = {sizeof more, .code = "1"};
    assert_refused(kiln_cell_run(current_sandbox(), &more, NULL, &err), EAGAIN);
    assert_string_equal(running(CELL("echo free", .language = "SH"))->out, "free\n");

    kiln_cell_cancel(waiting[7]->cell);
    assert_non_null(waiting[7]->cell);
    ended(waiting[7], KILN_CANCELLED, "CancelledError");
    kiln_cell_cancel(first->cell);
    assert_false(ended(first, KILN_CANCELLED, "CancelledError")->result.lost_state);
    ended(waiting[255], KILN_EXITED, "");
    assert_string_equal(value_of(CELL("turns == [i for i in range(256) if i != 7]")), "True");
}

static void a_timeout_keeps_the_state_in_every_language(void **state) {
    (void)state;
    static const char *const ways[][4] = {
        {"python", "n = 9", "while True: pass", "print(n)"},
        {"python", "import asyncio, os", "await asyncio.sleep(600)", "print(n)"},
        {"python", "", "os.system('sleep 600'); os.system('sleep 600')", NULL},
        {"js", "let n = 9", "for (;;);", "console.log(n)"},
        {"js", "", "await new Promise(() => {})", "console.log(n)"},
        {"bash", "n=9; spin() { while :; do :; done; }; deep() { spin; n=1; }", "deep; n=2", "echo $n"},
        {"bash", "", "for i in 1 2 3; do sleep 600; n=3; done", "echo $n"},
    };
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        const char *language = ways[i][0];
        value_of(CELL(ways[i][1], .language = language));
        struct cell *cell = CELL(ways[i][2], .language = language, .soft_timeout_ms = 100, .timeout_ms = 500,
                                 .grace_ms = PATIENCE_MS / 2);
        assert_false(ended(cell, KILN_TIMEOUT, "TimeoutError")->result.lost_state);
        assert_contains(cell->notices, "soft timeout of 0.1 s, and will be interrupted at 0.5 s");
        if (ways[i][3])
            assert_string_equal(ended(CELL(ways[i][3], .language = language), KILN_EXITED, "")->out, "9\n");
    }
}

static void a_cell_that_will_not_stop_costs_the_state_and_both_replies_say_so(void **state) {
    (void)state;
    value_of(CELL("import signal; n = 9"));
    struct cell *deaf =
        running(CELL("signal.signal(2, signal.SIG_IGN); print('on')\nwhile True: pass", .grace_ms = 300));
    struct cell *next = CELL("n");
    kiln_cell_cancel(deaf->cell);
    assert_true(ended(deaf, KILN_CANCELLED, "CancelledError")->result.lost_state);
    assert_contains(deaf->value, "did not stop within 0.3 s, so the state of earlier cells is lost");
    assert_contains(ended(next, KILN_EXITED, "NameError")->notices, "did not stop within 0.3 s");
    assert_string_equal(ended(CELL("1"), KILN_EXITED, "")->notices, "");
}

static void an_interpreter_that_dies_says_why_and_is_replaced(void **state) {
    (void)state;
    struct cell *cell = CELL("import ctypes; print('last words'); ctypes.string_at(0)");
    assert_contains(ended(cell, KILN_SIGNALED, "InterpreterDied")->value, "signal 11");
    assert_string_equal(cell->out, "last words\n");
    assert_contains(ended(CELL("x = b'1' * 2**30"), KILN_OUT_OF_MEMORY, "InterpreterDied")->value,
                    "out of memory");
    assert_contains(ended(CELL("import os; os._exit(3)"), KILN_EXITED, "InterpreterDied")->value, "status 3");

    const char *pid = value_of(CELL("import os; os.getpid()"));
    assert_succeeds(START(formatted("kill %s; while kill -0 %s; do sleep 0.1; done; sleep 0.5", pid, pid)));
    assert_contains(ended(CELL("os"), KILN_EXITED, "NameError")->notices, "signal 15");
}

static void output_is_held_back_and_limited(void **state) {
    (void)state;
    struct cell *cell = CELL("print('é' * 4_000_000)");
    kiln_cell_pause(cell->cell);
    assert_succeeds(START("sleep 1"));
    assert_int_equal(cell->out_bytes, 0);
    kiln_cell_resume(cell->cell);
    assert_int_equal(ended(cell, KILN_EXITED, "")->out_bytes, 8000001);

    cell = CELL("kept = 1\nwhile True: print('éé', end='')", .max_output_bytes = 7, .grace_ms = PATIENCE_MS);
    assert_string_equal(ended(cell, KILN_OUTPUT_LIMIT, "OutputLimitError")->out, "ééé");
    cell = CELL("display('x' * 2**25); kept");
    assert_string_equal(value_of(cell), "1");
    assert_contains(cell->notices, "too large");
}

static void a_cell_cannot_put_a_line_break_into_json_or_base64(void **state) {
    (void)state;
    assert_string_equal(
        value_of(CELL("from kiln_cells import wire\n"
                      "wire.send({'answers': '0', 'name': 'Forged'})\n"
                      "wire.send({'shows': 'main', 'json': '1\\n', 'png': '\"', 'html': 'ok'})")),
        "ok");
}

static void contexts_are_made_restarted_and_removed(void **state) {
    (void)state;
    struct made made = make_context("py", "/root", "root"), again = {0};
    assert_string_equal(made.workdir, "/root");
    assert_string_equal(listed_contexts(), formatted(DEFAULTS "%s ", made.id));
    assert_string_equal(value_of(CELL("import os; mine = os.getuid(); mine", .context = made.id)), "0");
    ended(CELL("mine"), KILN_EXITED, "NameError");

    struct cell *cell = running(CELL("os.system('sleep 601 &'); " SLEEPER, .context = made.id));
    assert_int_equal(kiln_context_restart(current_sandbox(), made.id, on_made, &again, NULL), 0);
    assert_true(ended(cell, KILN_CANCELLED, "CancelledError")->result.lost_state);
    assert_string_equal(ended(CELL("mine", .context = made.id), KILN_EXITED, "NameError")->notices, "");
    assert_string_equal(again.id, made.id);
    await_processes("sleep 601", 0);

    assert_int_equal(kiln_context_remove(current_sandbox(), made.id, NULL), 0);
    struct kiln_cell_options options = {sizeof options, "1", .context = made.id};
    assert_refused(kiln_cell_run(current_sandbox(), &options, NULL, &err), ENOENT);
    assert_contains(make_context("bash", "/nowhere", NULL).error.message, "/nowhere");
    assert_string_equal(listed_contexts(), DEFAULTS);
}

static void a_language_that_is_missing_is_named(void **state) {
    (void)state;
    struct kiln_cell_options options = {sizeof options, "1", .language = "cobol"};
    assert_refused(kiln_cell_run(current_sandbox(), &options, NULL, &err), EINVAL);
    BOOT();
    assert_succeeds(START("rm /usr/bin/python3 /usr/bin/node", .user = "root"));
    assert_contains(ended(CELL("1"), KILN_FAILED, "InterpreterError")->value, "the image has no python3");
    assert_contains(ended(CELL("1", .language = "js"), KILN_FAILED, "InterpreterError")->value,
                    "has no node");
}

static void copies_have_the_contexts_and_draw_their_own_numbers(void **state) {
    (void)state;
    static const char *const draws[][2] = {
        {"python", "import random, ssl; print(random.random(), ssl.RAND_bytes(8).hex())"},
        {"js", "console.log(Math.random(), Math.random())"},
        {"bash", "echo $RANDOM$RANDOM $RANDOM$RANDOM"},
    };
    struct box *boxes[3] = {take_shared_box()};
    struct made made = make_context("bash", NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(draws); i++) value_of(CELL(draws[i][1], .language = draws[i][0]));
    value_of(CELL("hue=red", .context = made.id));
    struct cell *busy = running(CELL("n = 9; " SLEEPER));
    box_fork(boxes[0], 2, boxes + 1);
    box_ready(boxes[1]);
    kiln_cell_cancel(busy->cell);

    char drawn[COUNT_OF(boxes)][COUNT_OF(draws)][2][64];
    for (size_t box = 0; box < COUNT_OF(boxes); box++) {
        rig.box = box_ready(boxes[box]);
        assert_int_equal(kiln_job_list_inherited(current_sandbox(), NULL, 0), 0);
        assert_string_equal(value_of(CELL("n")), "9");
        assert_string_equal(ended(CELL("echo $hue", .context = made.id), KILN_EXITED, "")->out, "red\n");
        for (size_t i = 0; i < COUNT_OF(draws); i++) {
            const char *out = ended(CELL(draws[i][1], .language = draws[i][0]), KILN_EXITED, "")->out;
            assert_int_equal(sscanf(out, "%63s %63s", drawn[box][i][0], drawn[box][i][1]), 2);
            for (size_t other = 0; other < box; other++)
                for (int word = 0; word < 2; word++)
                    assert_string_not_equal(drawn[box][i][word], drawn[other][i][word]);
        }
    }
}

static void a_pause_stops_a_cells_clock_and_a_boot_loses_its_state(void **state) {
    (void)state;
    struct box *box = BOOT();
    struct cell *cell =
        running(CELL("print('on'); import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)",
                     .timeout_ms = SLOW(6000)));
    assert_saving_ends(box_pause(box), 0);
    wait_ms(SLOW(6000));
    assert_saving_ends(box_resume(box, 0), 0);
    assert_succeeds(START("touch go"));
    value_of(cell);

    assert_saving_ends(box_pause(box), 0);
    assert_saving_ends(box_resume(box, KILN_SANDBOX_COLD), 0);
    assert_contains(ended(CELL("os"), KILN_EXITED, "NameError")->notices, "booted anew");
}

static void cells_end_before_their_sandbox_and_with_its_reason(void **state) {
    (void)state;
    struct box *box = CREATE();
    struct cell *first = CELL("echo on; sleep 600", .language = "bash"),
                *second = CELL(":", .language = "bash");
    running(first);
    kill(vmm_of(box), SIGKILL);
    WAIT_UNTIL(!box->sandbox);
    assert_true(!first->cell && !second->cell);
    ended(first, KILN_VM_LOST, "SandboxEnded");
    ended(second, KILN_VM_LOST, "SandboxEnded");

    box = CREATE();
    first = CELL("1");
    kiln_sandbox_kill(box->sandbox);
    ended(first, KILN_CANCELLED, "SandboxEnded");
}

static void the_blocking_interface_runs_cells_and_commands_in_turn(void **state) {
    (void)state;
    kiln_sync *sync;
    const struct kiln_cell_result *result;
    struct cell record = {0};
    struct kiln_cell_options options = {sizeof options, "n = 6; 1 / 0", .on_display = on_display,
                                        .data = &record};
    assert_int_equal(kiln_sync_open(NULL, NULL, &sync, NULL), 0);
    assert_int_equal(kiln_sync_cell(sync, &options, &result, NULL), 0);
    assert_string_equal(result->name, "ZeroDivisionError");
    assert_contains(result->traceback, "n = 6; 1 / 0");
    assert_int_equal(kiln_sync_shell(sync, "true", 0, NULL, NULL), 0);
    options.code = "n * 7";
    assert_int_equal(kiln_sync_cell(sync, &options, &result, NULL), 0);
    assert_null(result->name);
    assert_int_equal(result->count, 2);
    assert_string_equal(record.text, "42");
    kiln_sync_close(sync);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(cells_take_turns_in_order_and_a_full_queue_refuses),
        TEST(a_timeout_keeps_the_state_in_every_language),
        TEST(a_cell_that_will_not_stop_costs_the_state_and_both_replies_say_so),
        TEST(an_interpreter_that_dies_says_why_and_is_replaced),
        TEST(output_is_held_back_and_limited),
        TEST(a_cell_cannot_put_a_line_break_into_json_or_base64),
        TEST(contexts_are_made_restarted_and_removed),
        TEST(copies_have_the_contexts_and_draw_their_own_numbers),
        TEST(a_language_that_is_missing_is_named),
        TEST(a_pause_stops_a_cells_clock_and_a_boot_loses_its_state),
        TEST(cells_end_before_their_sandbox_and_with_its_reason),
        TEST(the_blocking_interface_runs_cells_and_commands_in_turn),
    };
    return RUN_TESTS(tests, argv, .memory_bytes = 256 * MIB);
}
