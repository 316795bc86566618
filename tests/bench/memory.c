/* The memory of idle sandboxes that each hold a live Python. */
#include "tests/bench/bench.h"
#include "tests/bench/footprint.h"
#include <string.h>
#include <unistd.h>

enum { COUNT = 100, AT_ONCE = 4, USED = 5, SETTLE_MS = 3000, GIVE_BACK_MS = 15000 };

static struct python {
    struct box box;
    kiln_job *job;
    pid_t keeper;
    char answer[16];
    bool has_answered;
} pythons[COUNT];

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job, (void)from;
    struct python *python = data;
    strncat(python->answer, bytes, MIN(len, sizeof python->answer - 1 - strlen(python->answer)));
    python->has_answered = strchr(python->answer, '\n');
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    if (!((struct python *)data)->box.is_closing) die("a Python ended with status %d", result->exit_code);
}

static void ask(struct python *python) {
    python->answer[0] = '\0';
    python->has_answered = false;
    kiln_job_write(python->job, "6 * 7\n", strlen("6 * 7\n"));
}

static void await_answer(struct python *python) {
    await(&python->has_answered);
    if (strcmp(python->answer, "42\n") != 0) die("a Python answered %s", python->answer);
}

/* Children are listed in the order of their birth. */
static pid_t newest_keeper(void) {
    pid_t children[2 * COUNT];
    size_t count = children_of(getpid(), children, COUNT_OF(children));
    if (count == 0) die("a sandbox has no keeper");
    return children[count - 1];
}

static void start(struct python *python) {
    struct kiln_job_options options = {
        .size = sizeof options,
        .argv = ARGV("python3", "-c", "while True: print(eval(input()), flush=True)"),
        .flags = KILN_JOB_INPUT,
        .on_output = on_output,
        .on_done = on_done,
        .data = python};
    box_create(&python->box, 0);
    box_await(&python->box, "template");
    python->keeper = newest_keeper();
    MUST(kiln_job_start, python->box.sandbox, &options, &python->job);
    ask(python);
}

static void measure_after_use(void) {
    double before_mib[USED];
    for (int i = 0; i < USED; i++) {
        before_mib[i] = footprint_mib(pythons[i].keeper);
        box_run(&pythons[i].box, ARGV("python3", "-c", "used = b'x' * (300 << 20)"));
    }
    idle_for(GIVE_BACK_MS);
    for (int i = 0; i < USED; i++) sample("memory.kept", footprint_mib(pythons[i].keeper) - before_mib[i]);
}

void measure_memory(void) {
    make_template();
    start(&pythons[0]);
    await_answer(&pythons[0]);
    idle_for(SETTLE_MS);
    sample("memory.alone", footprint_mib(pythons[0].keeper));

    for (int i = 1; i < COUNT; i++) {
        if (i >= AT_ONCE) await_answer(&pythons[i - AT_ONCE]);
        start(&pythons[i]);
    }
    for (int i = 0; i < COUNT; i++) await_answer(&pythons[i]);
    for (int i = 0; i < COUNT; i++) ask(&pythons[i]);
    for (int i = 0; i < COUNT; i++) await_answer(&pythons[i]);
    idle_for(SETTLE_MS);
    for (int i = 0; i < COUNT; i++) sample("memory.idle", footprint_mib(pythons[i].keeper));

    measure_after_use();
    for (int i = 0; i < COUNT; i++) box_close(&pythons[i].box);
}
