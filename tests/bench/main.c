/* Takes one row's samples, and prints each as a line with its series and its value. */
#include "tests/bench/bench.h"

#include "host/vmm/backend.h"
#include <libgen.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

kiln_broker *broker;
static const char *own_folder;

static void print_backend(void) {
    struct error err;
    const struct backend *backend = backend_choose(NULL, 0, &err);
    if (!backend) die("%s", err.message);
    puts(backend->name);
}

static const struct {
    const char *name;
    void (*measure)(void);
} rows[] = {
    {"backend", print_backend},      {"pool", measure_pool},          {"restore", measure_restore},
    {"true", measure_true},          {"transfer", measure_transfers}, {"echo", measure_echo},
    {"memory", measure_memory},      {"crowd", measure_crowd},        {"snapshot", measure_snapshots},
    {"first", measure_first_output}, {"cells", measure_cells},        {"egress", measure_egress},
    {"lives", measure_lives},        {"clones", measure_clones},
};

void die(const char *format, ...) {
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    exit(1);
}

double now_ms(void) {
    return (double)uv_hrtime() / 1e6;
}

void sample(const char *series, double value) {
    printf("%s %.4f\n", series, value);
}

const char *built(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", own_folder, name);
    return path;
}

/* A flag can be set before the loop polls, and it must then not sleep. */
static void stop_if_set(uv_prepare_t *handle) {
    if (*(const bool *)handle->data) uv_stop(handle->loop);
}

void await(const bool *flag) {
    static uv_prepare_t checker;
    if (!checker.loop) uv_prepare_init(uv_default_loop(), &checker);
    checker.data = (void *)flag;
    uv_prepare_start(&checker, stop_if_set);
    while (!*flag) uv_run(uv_default_loop(), UV_RUN_ONCE);
    uv_prepare_stop(&checker);
}

static void on_time_over(uv_timer_t *timer) {
    *(bool *)timer->data = true;
}

void idle_for(uint64_t ms) {
    static uv_timer_t timer;
    static bool is_over;
    if (!timer.loop) uv_timer_init(uv_default_loop(), &timer);
    is_over = false;
    timer.data = &is_over;
    uv_update_time(uv_default_loop());
    uv_timer_start(&timer, on_time_over, ms, 0);
    await(&is_over);
}

static void allow_many_files(void) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

int main(int argc, char **argv) {
    own_folder = dirname(argv[0]);
    signal(SIGPIPE, SIG_IGN);
    allow_many_files();
    for (size_t i = 0; argc == 2 && i < COUNT_OF(rows); i++) {
        if (strcmp(argv[1], rows[i].name) != 0) continue;
        MUST(kiln_broker_open, uv_default_loop(), NULL, &broker);
        rows[i].measure();
        kiln_broker_close(broker);
        return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    }
    die("usage: measure ROW; `make bench` runs this");
}
