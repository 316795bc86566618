/* One broker thread with thousands of simulated guests. */
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "tests/bench/bare_crowd.h"
#include "tests/bench/bench.h"
#include "tests/bench/port.h"
#include <fcntl.h>

enum { FEW = 200, MANY = 2000, ROUNDS = 7, COMMANDS_IN_A_TURN = 10 * MANY, RESTORES_AT_ONCE = 2 };
enum { PAUSE_MS = 10, FIRST_TIMEOUT_MS = 500, TIMEOUT_SPREAD_MS = 2000 };

static struct guest {
    struct box box;
    bool is_done; /* its latest job */
    double due_ms;
} guests[MANY];
static size_t guest_count;
static char socket_path[PATH_MAX];
static const char *lateness_series;

static void start_simulator(void) {
    struct error err;
    snprintf(socket_path, sizeof socket_path, "%s/simulator.sock", kiln_broker_home(broker));
    AUTO_CLOSE int listener = port_listen(socket_path);
    struct spawn spawn = {
        .argv = ARGV(built("simulator")), .fds = (int[]){listener, -1, STDERR_FILENO}, .fd_count = 3};
    if (program_spawn(&spawn, &err) < 0) die("%s", err.message);
}

static void set_guest_count(size_t count) {
    while (guest_count > count) box_close(&guests[--guest_count].box);
    while (guest_count < count) box_attach(&guests[guest_count++].box, socket_path);
    for (size_t i = 0; i < count; i++) await(&guests[i].box.is_ready);
}

static void echo_everywhere(void) {
    for (struct guest *guest = guests; guest < guests + guest_count; guest++) {
        struct kiln_job_options options = {.size = sizeof options,
                                           .argv = ARGV("echo"),
                                           .timeout_ms = 60000,
                                           .on_done = on_success,
                                           .data = &guest->is_done};
        guest->is_done = false;
        MUST(kiln_job_start, guest->box.sandbox, &options, NULL);
    }
    for (size_t i = 0; i < guest_count; i++) await(&guests[i].is_done);
}

static double resident_kib(void) {
    char text[4096];
    read_text_at(AT_FDCWD, "/proc/self/smaps_rollup", text, sizeof text);
    return (double)text_number_after(text, "Rss:");
}

static double cpu_us(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec * 1e6 + (double)used.tv_nsec / 1e3;
}

/* Without the pause, few guests would be asked again so soon that each release would travel with the next
 * start, which spares them half of the system calls that many guests need. */
static void measure_cost(const char *series, size_t count) {
    set_guest_count(count);
    echo_everywhere();
    double start_us = cpu_us();
    for (size_t commands = 0; commands < COMMANDS_IN_A_TURN; commands += count) {
        echo_everywhere();
        idle_for(PAUSE_MS);
    }
    sample(series, (cpu_us() - start_us) / COMMANDS_IN_A_TURN);
}

static void measure_floor(const char *series, size_t count) {
    struct bare_crowd crowd;
    bare_crowd_open(&crowd, socket_path, count);
    bare_crowd_echo(&crowd);
    double start_us = cpu_us();
    for (size_t commands = 0; commands < COMMANDS_IN_A_TURN; commands += count) {
        bare_crowd_echo(&crowd);
        idle_for(PAUSE_MS);
    }
    sample(series, (cpu_us() - start_us) / COMMANDS_IN_A_TURN);
    bare_crowd_close(&crowd);
}

static void on_timeout(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct guest *guest = data;
    if (result->reason != KILN_TIMEOUT) die("a job ended as %s", kiln_reason_name(result->reason));
    sample(lateness_series, now_ms() - guest->due_ms);
    guest->is_done = true;
}

static void start_timeouts(const char *series) {
    lateness_series = series;
    for (size_t i = 0; i < guest_count; i++) {
        struct kiln_job_options options = {.size = sizeof options,
                                           .argv = ARGV("sleep", "infinity"),
                                           .timeout_ms =
                                               FIRST_TIMEOUT_MS + i * TIMEOUT_SPREAD_MS / guest_count,
                                           .on_done = on_timeout,
                                           .data = &guests[i]};
        guests[i].is_done = false;
        guests[i].due_ms = now_ms() + (double)options.timeout_ms;
        MUST(kiln_job_start, guests[i].box.sandbox, &options, NULL);
    }
}

static void restore_some(void) {
    struct box boxes[RESTORES_AT_ONCE];
    for (int i = 0; i < RESTORES_AT_ONCE; i++) box_create(&boxes[i], 0);
    for (int i = 0; i < RESTORES_AT_ONCE; i++) box_await(&boxes[i], "template");
    for (int i = 0; i < RESTORES_AT_ONCE; i++) box_close(&boxes[i]);
}

static void measure_lateness(const char *series, bool with_restores) {
    start_timeouts(series);
    while (with_restores && !guests[guest_count - 1].is_done) restore_some();
    for (size_t i = 0; i < guest_count; i++) await(&guests[i].is_done);
}

void measure_crowd(void) {
    start_simulator();
    double empty_kib = resident_kib();
    set_guest_count(MANY);
    echo_everywhere();
    idle_for(1000);
    sample("crowd.memory", (resident_kib() - empty_kib) / MANY);

    for (int round = 0; round < ROUNDS; round++) {
        measure_cost("cost.few", FEW);
        measure_floor("cost.few.floor", FEW);
        measure_floor("cost.many.floor", MANY);
        measure_cost("cost.many", MANY);
    }
    make_template();
    for (int round = 0; round < 2; round++) {
        measure_lateness("late.quiet", false);
        measure_lateness("late.restoring", true);
    }
    set_guest_count(0);
}
