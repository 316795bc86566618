/* Lets a test work one broker on one loop: orders come on stdin and events go to stdout, as JSON lines.
 * It is built with the address sanitizer, whose allocator also gives the exact peak of the heap. */
#include "kiln.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/macros.h"
#include <fcntl.h>
#include <jansson.h>
#include <stdatomic.h>
#include <string.h>
#include <uv.h>

#define MAX_THINGS 1024
#define MAX_ARGS 16

size_t __sanitizer_get_current_allocated_bytes(void);
void __sanitizer_malloc_hook(const volatile void *memory, size_t size);

/* A sandbox or a job, by the number that the test gave it. */
static struct thing {
    kiln_sandbox *sandbox;
    kiln_job *job;
    int input_fd, output_fds[2];
    off_t fed_bytes;
} things[MAX_THINGS];

static kiln_broker *broker;
static atomic_size_t peak_bytes;

void __sanitizer_malloc_hook(const volatile void *memory, size_t size) {
    (void)memory, (void)size;
    size_t now_bytes = __sanitizer_get_current_allocated_bytes();
    if (now_bytes > peak_bytes) peak_bytes = now_bytes;
}

static const char *text(const json_t *order, const char *key) {
    return json_string_value(json_object_get(order, key));
}

static uint64_t number(const json_t *order, const char *key) {
    return (uint64_t)json_integer_value(json_object_get(order, key));
}

/* jansson takes only valid UTF-8, so an error that was not escaped ends the driver. */
static void tell(const struct thing *thing, const char *event, json_t *fields, const kiln_error *error) {
    json_auto_t *line = json_pack("{sIsssoss}", "id", (json_int_t)(thing - things), "event", event, "fields",
                                  fields, "error", error ? error->message : "");
    if (!line) abort();
    json_dumpf(line, stdout, 0);
    putchar('\n');
    fflush(stdout);
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    struct thing *thing = data;
    thing->sandbox = NULL;
    tell(thing, "end", json_pack("{ss}", "reason", kiln_reason_name(end->reason)), end->error);
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct thing *thing = data;
    thing->job = NULL;
    close_fd(&thing->input_fd);
    for (int i = 0; i < 2; i++) close_fd(&thing->output_fds[i]);
    tell(thing, "end",
         json_pack("{sssisIsI}", "reason", kiln_reason_name(result->reason), "exit_code", result->exit_code,
                   "wall_ms", (json_int_t)result->wall_ms, "dropped_bytes",
                   (json_int_t)result->dropped_bytes),
         result->error);
}

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job;
    const struct thing *thing = data;
    if (write_all(thing->output_fds[from - KILN_STDOUT], bytes, len) < 0) abort();
}

static void on_entry(kiln_job *job, const struct kiln_entry *entry, void *data) {
    (void)job;
    const struct thing *thing = data;
    dprintf(thing->output_fds[0], "%d %o %s\n", entry->type, entry->mode, entry->path);
}

static void feed(kiln_job *job, void *data) {
    struct thing *thing = data;
    char chunk[64 * KIB];
    for (ssize_t len; (len = pread(thing->input_fd, chunk, sizeof chunk, thing->fed_bytes)) > 0;) {
        size_t taken = kiln_job_write(job, chunk, (size_t)len);
        thing->fed_bytes += (off_t)taken;
        if (taken < (size_t)len) return;
    }
    kiln_job_close_input(job);
}

static int create(struct thing *thing, const json_t *order, kiln_error *err) {
    struct kiln_sandbox_options options = {.size = sizeof options,
                                           .image = text(order, "image"),
                                           .grace_ms = number(order, "grace_ms"),
                                           .silence_ms = number(order, "silence_ms"),
                                           .compression = number(order, "compression"),
                                           .on_end = on_end,
                                           .data = thing};
    return kiln_sandbox_create(broker, &options, &thing->sandbox, err);
}

static int run(kiln_sandbox *sandbox, struct thing *thing, const json_t *order, kiln_error *err) {
    const char *argv[MAX_ARGS + 1] = {0}, *input = text(order, "stdin");
    for (size_t i = 0; i < MAX_ARGS; i++)
        argv[i] = json_string_value(json_array_get(json_object_get(order, "argv"), i));
    struct kiln_job_options options = {.size = sizeof options,
                                       .argv = argv,
                                       .flags = input ? KILN_JOB_INPUT : 0,
                                       .timeout_ms = number(order, "timeout_ms"),
                                       .on_output = on_output,
                                       .on_writable = feed,
                                       .on_done = on_done,
                                       .data = thing};
    if (kiln_job_start(sandbox, &options, &thing->job, err) < 0) return -1;
    if (!input) return 0;
    thing->input_fd = open(input, O_RDONLY | O_CLOEXEC);
    feed(thing->job, thing);
    return 0;
}

static int start_job(struct thing *thing, const json_t *order, kiln_error *err) {
    const char *verb = text(order, "do");
    kiln_sandbox *sandbox = things[number(order, "sandbox")].sandbox;
    *err = (kiln_error){.message = "the sandbox has ended"};
    if (!sandbox) return -1;
    thing->input_fd = -1;
    for (int i = 0; i < 2; i++)
        thing->output_fds[i] = open(text(order, i ? "stderr" : "stdout"), O_WRONLY | O_CLOEXEC);
    if (strcmp(verb, "run") == 0) return run(sandbox, thing, order, err);

    struct kiln_file_options options = {.size = sizeof options,
                                        .path = text(order, "path"),
                                        .other_path = text(order, "other_path"),
                                        .attribute_prefix = text(order, "attribute_prefix"),
                                        .on_entry = on_entry,
                                        .on_done = on_done,
                                        .data = thing};
    kiln_file_call *call = !strcmp(verb, "put")   ? kiln_file_put
                           : !strcmp(verb, "get") ? kiln_file_get
                                                  : kiln_file_list;
    return call(sandbox, &options, &thing->job, err);
}

static void tell_heap(const struct thing *thing) {
    size_t now_bytes = __sanitizer_get_current_allocated_bytes();
    json_int_t peak = (json_int_t)atomic_exchange(&peak_bytes, now_bytes);
    tell(thing, "heap", json_pack("{sIsI}", "now_bytes", (json_int_t)now_bytes, "peak_bytes", peak), NULL);
}

/* An order for something that has just ended does nothing. */
static int obey(struct thing *thing, const json_t *order, kiln_error *err) {
    const char *verb = text(order, "do");
    if (!strcmp(verb, "create")) return create(thing, order, err);
    if (json_object_get(order, "sandbox")) return start_job(thing, order, err);
    if (!strcmp(verb, "heap")) tell_heap(thing);
    if (thing->sandbox && !strcmp(verb, "shutdown")) kiln_sandbox_shutdown(thing->sandbox);
    if (thing->sandbox && !strcmp(verb, "kill")) kiln_sandbox_kill(thing->sandbox);
    if (!thing->job) return 0;
    if (!strcmp(verb, "cancel")) kiln_job_cancel(thing->job);
    if (!strcmp(verb, "detach")) kiln_job_detach(thing->job);
    if (strcmp(verb, "signal")) return 0;
    return kiln_job_signal(thing->job, (int)number(order, "number"), KILN_TO_PROCESS, err);
}

static void on_orders(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct buffer *in = poll->data;
    if (buffer_read(in, STDIN_FILENO, 64 * KIB) <= 0) {
        uv_close((uv_handle_t *)poll, NULL);
        kiln_broker_close(broker);
        return;
    }
    for (struct bytes have; (have = buffer_bytes(in)).len;) {
        const uint8_t *end = memchr(have.data, '\n', have.len);
        if (!end) return;
        size_t len = (size_t)(end + 1 - have.data);
        json_auto_t *order = json_loadb((const char *)have.data, len, 0, NULL);
        buffer_consume(in, len);
        if (!order || number(order, "id") >= MAX_THINGS) abort();
        struct thing *thing = &things[number(order, "id")];
        kiln_error err;
        if (obey(thing, order, &err) < 0) tell(thing, "end", json_pack("{ss}", "reason", "refused"), &err);
    }
}

int main(void) {
    uv_loop_t loop;
    AUTO(buffer_free) struct buffer in = {0};
    uv_poll_t orders = {.data = &in};
    if (uv_loop_init(&loop) < 0 || kiln_broker_open(&loop, NULL, &broker, NULL) < 0 ||
        uv_poll_init(&loop, &orders, STDIN_FILENO) < 0)
        return 1;
    uv_poll_start(&orders, UV_READABLE, on_orders);
    uv_run(&loop, UV_RUN_DEFAULT);
    return uv_loop_close(&loop) < 0;
}
