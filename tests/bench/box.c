/* Sandboxes, pools and jobs that are waited for, and must not fail. */
#include "tests/bench/bench.h"

#include <string.h>

#define POOL_SIZE 2

const char *box_image;
bool pool_is_full;

static void on_ready(kiln_sandbox *sandbox, void *data) {
    (void)sandbox;
    ((struct box *)data)->is_ready = true;
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    struct box *box = data;
    if (!box->is_closing) die("a sandbox ended: %s\n%s", end->error ? end->error->message : "", end->console);
    box->has_ended = true;
}

struct kiln_sandbox_options box_options(struct box *box) {
    return (struct kiln_sandbox_options){.size = sizeof(struct kiln_sandbox_options),
                                         .image = box_image,
                                         .on_ready = on_ready,
                                         .on_end = on_end,
                                         .data = box};
}

void box_create(struct box *box, uint64_t flags) {
    *box = (struct box){0};
    struct kiln_sandbox_options options = box_options(box);
    options.flags = flags;
    MUST(kiln_sandbox_create, broker, &options, &box->sandbox);
}

void box_attach(struct box *box, const char *socket) {
    *box = (struct box){0};
    struct kiln_attach_options options = {
        .size = sizeof options, .socket = socket, .on_ready = on_ready, .on_end = on_end, .data = box};
    MUST(kiln_sandbox_attach, broker, &options, &box->sandbox);
}

void box_await(struct box *box, const char *origin) {
    await(&box->is_ready);
    const char *real = kiln_sandbox_origin(box->sandbox);
    if (strcmp(real, origin) != 0) die("a sandbox started from %s, not from %s", real, origin);
}

void make_template(void) {
    struct box box;
    box_create(&box, 0);
    await(&box.is_ready);
    box_close(&box);
}

void box_close(struct box *box) {
    box->is_closing = true;
    kiln_sandbox_close(box->sandbox);
    await(&box->has_ended);
}

const char *box_socket(const struct box *box) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sandboxes/%s/link.sock", kiln_broker_home(broker),
             kiln_sandbox_id(box->sandbox));
    return path;
}

void on_success(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    if (result->exit_code)
        die("a job ended with status %d: %s", result->exit_code, result->error ? result->error->message : "");
    *(bool *)data = true;
}

static void show_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job, (void)data;
    if (from == KILN_STDERR) fwrite(bytes, 1, len, stderr);
}

static void run_as(struct box *box, const char *user, const char *const *argv) {
    bool is_done = false;
    struct kiln_job_options options = {.size = sizeof options,
                                       .argv = argv,
                                       .user = user,
                                       .on_output = show_output,
                                       .on_done = on_success,
                                       .data = &is_done};
    MUST(kiln_job_start, box->sandbox, &options, NULL);
    await(&is_done);
}

void box_run(struct box *box, const char *const *argv) {
    run_as(box, NULL, argv);
}

void box_put(struct box *box, const char *host_path, const char *guest_path) {
    bool is_done = false;
    struct kiln_file_options options = {.size = sizeof options,
                                        .path = guest_path,
                                        .other_path = host_path,
                                        .on_done = on_success,
                                        .data = &is_done};
    MUST(kiln_file_put, box->sandbox, &options, NULL);
    await(&is_done);
}

void box_serve(struct box *box, const char *command) {
    run_as(box, "root", ARGV("sh", "-c", "$0 >/dev/null 2>&1 &", command));
}

static void on_pool_change(kiln_pool *pool, const struct kiln_pool_status *status, void *data) {
    (void)pool, (void)data;
    if (status->error) die("the pool cannot refill: %s", status->error->message);
    pool_is_full = status->ready == POOL_SIZE;
}

kiln_pool *pool_open(void) {
    kiln_pool *pool;
    struct kiln_sandbox_options sandbox = {.size = sizeof sandbox, .image = box_image};
    struct kiln_pool_options options = {.size = sizeof options,
                                        .sandbox = &sandbox,
                                        .minimum = POOL_SIZE,
                                        .maximum = POOL_SIZE,
                                        .on_change = on_pool_change};
    MUST(kiln_pool_open, broker, &options, &pool);
    return pool;
}
