/* The blocking interface: one sandbox, and a private loop that runs only during a call. */
#include "host/broker/boundary.h"
#include "host/broker/cells/context.h"
#include "host/broker/jobs.h"
#include "host/broker/sandbox.h"
#include "host/broker/secrets/secrets.h"
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#define DEFAULT_OUTPUT_BYTES (64 * MIB)

struct kiln_sync {
    uv_loop_t loop;
    kiln_broker *broker;
    kiln_sandbox *sandbox; /* until it has ended */
    bool is_ready;
    kiln_error ending;
    void (*on_kill)(kiln_sandbox *sandbox, void *data);
    void *data;

    /* The latest job. */
    bool ran_out_of_memory;
    struct bytes input;
    struct buffer outputs[2];
    struct kiln_result result;
    kiln_error error;
    struct kiln_capture capture;

    /* The latest cell. */
    bool is_in_cell;
    struct kiln_cell_options cell;
    struct kiln_cell_result cell_result;
    struct buffer cell_texts;
};

static int fail_with(const kiln_error *cause, kiln_error *err) {
    if (err) *err = *cause;
    return -1;
}

static void on_ready(kiln_sandbox *sandbox, void *data) {
    (void)sandbox;
    ((kiln_sync *)data)->is_ready = true;
}

static void on_kill(kiln_sandbox *sandbox, void *data) {
    const kiln_sync *sync = data;
    if (sync->on_kill) sync->on_kill(sandbox, sync->data);
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    kiln_sync *sync = data;
    sync->sandbox = NULL;
    sync->ending = end->error ? *end->error : (kiln_error){ESHUTDOWN, "the sandbox has ended", ""};
}

void kiln_sync_close(kiln_sync *sync) {
    if (!sync) return;
    kiln_broker_close(sync->broker);
    uv_run(&sync->loop, UV_RUN_DEFAULT);
    uv_loop_close(&sync->loop);
    for (int i = 0; i < 2; i++) buffer_free(&sync->outputs[i]);
    buffer_free(&sync->cell_texts);
    free(sync);
}

typedef int starter(kiln_sync *sync, const void *options, kiln_error *err);

static int create(kiln_sync *sync, const void *given, kiln_error *err) {
    struct kiln_sandbox_options options;
    struct error fault;
    if (options_copy(&options, sizeof options, given, &fault) < 0) return error_export(&fault, err);
    options.size = sizeof options;
    options.on_ready = on_ready;
    options.on_end = on_end;
    options.data = sync;
    if (kiln_sandbox_prepare(sync->broker, &options, -1, err) < 0) return -1;
    return kiln_sandbox_create(sync->broker, &options, &sync->sandbox, err);
}

static int attach(kiln_sync *sync, const void *given, kiln_error *err) {
    struct kiln_attach_options options;
    struct error fault;
    if (options_copy(&options, sizeof options, given, &fault) < 0) return error_export(&fault, err);
    sync->on_kill = options.on_kill;
    sync->data = options.data;
    options.size = sizeof options;
    options.on_kill = on_kill;
    options.on_ready = on_ready;
    options.on_end = on_end;
    options.data = sync;
    return kiln_sandbox_attach(sync->broker, &options, &sync->sandbox, err);
}

static int wait_until_ready(kiln_sync *sync, kiln_error *err) {
    while (sync->sandbox && !sync->is_ready) uv_run(&sync->loop, UV_RUN_ONCE);
    return sync->sandbox ? 0 : fail_with(&sync->ending, err);
}

static int open_sync(const struct kiln_broker_options *where, starter *start, const void *options,
                     kiln_sync **out, kiln_error *err) {
    struct error fault;
    *out = NULL;
    kiln_sync *sync = calloc(1, sizeof *sync);
    errno = sync ? -uv_loop_init(&sync->loop) : ENOMEM;
    if (!sync || errno) {
        error_format_errno(&fault, "make an event loop");
        free(sync);
        return error_export(&fault, err);
    }
    if (kiln_broker_open(&sync->loop, where, &sync->broker, err) < 0 || start(sync, options, err) < 0 ||
        wait_until_ready(sync, err) < 0) {
        kiln_sync_close(sync);
        return -1;
    }
    *out = sync;
    return 0;
}

int kiln_sync_open(const struct kiln_broker_options *where, const struct kiln_sandbox_options *options,
                   kiln_sync **sync, kiln_error *err) {
    return open_sync(where, create, options, sync, err);
}

int kiln_sync_attach(const struct kiln_attach_options *options, kiln_sync **sync, kiln_error *err) {
    return open_sync(NULL, attach, options, sync, err);
}

static void feed(kiln_job *job, void *data) {
    struct bytes *input = &((kiln_sync *)data)->input;
    size_t taken = kiln_job_write(job, input->data, input->len);
    if (taken) *input = (struct bytes){input->data + taken, input->len - taken};
    if (input->len == 0) kiln_job_close_input(job);
}

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    kiln_sync *sync = data;
    if (buffer_append(&sync->outputs[from == KILN_STDERR], bytes, len) == 0) return;
    sync->ran_out_of_memory = true;
    kiln_job_cancel(job);
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    kiln_sync *sync = data;

    sync->result = *result;
    if (!result->error) return;
    sync->error = *result->error;
    sync->result.error = &sync->error;
}

/* Takes in what happened since the last call, such as the end of the sandbox's lifetime. */
static int begin_job(kiln_sync *sync, kiln_error *err) {
    uv_run(&sync->loop, UV_RUN_NOWAIT);
    sync->ran_out_of_memory = false;
    return sync->sandbox ? 0 : fail_with(&sync->ending, err);
}

/* Waits for a kill to be confirmed too, as between calls nothing would end a VM whose grace ran out. */
static void finish_job(kiln_sync *sync) {
    while (sync->sandbox && (sync->is_in_cell || !jobs_are_idle(sync->sandbox) || sync->sandbox->is_ending))
        uv_run(&sync->loop, UV_RUN_ONCE);
}

static const char *end_text(struct buffer *output, size_t *len) {
    *len = output->len;
    return buffer_append(output, "", 1) < 0 ? NULL : (const char *)buffer_bytes(output).data;
}

int kiln_sync_run(kiln_sync *sync, const struct kiln_job_options *options, const void *input,
                  size_t input_len, const struct kiln_capture **capture, kiln_error *err) {
    struct kiln_job_options own;
    struct error fault;
    if (options_copy(&own, sizeof own, options, &fault) < 0) return error_export(&fault, err);
    own.size = sizeof own;
    own.flags |= KILN_JOB_INPUT;
    own.max_output_bytes = OR_DEFAULT(own.max_output_bytes, DEFAULT_OUTPUT_BYTES);
    own.on_start = own.on_soft_timeout = NULL;
    own.on_writable = feed;
    own.on_output = on_output;
    own.on_done = on_done;
    own.data = sync;

    /* The input may be the last capture's output, so that is freed only afterwards. */
    struct buffer earlier[2] = {sync->outputs[0], sync->outputs[1]};
    memset(sync->outputs, 0, sizeof sync->outputs);
    kiln_job *job;
    int status = begin_job(sync, err) < 0 ? -1 : kiln_job_start(sync->sandbox, &own, &job, err);
    if (status == 0) {
        sync->input = (struct bytes){input, input_len};
        feed(job, sync);
        finish_job(sync);
    }
    for (int i = 0; i < 2; i++) buffer_free(&earlier[i]);
    if (status < 0) return -1;

    struct kiln_capture *made = &sync->capture;
    made->result = &sync->result;
    made->out = end_text(&sync->outputs[0], &made->out_len);
    made->err = end_text(&sync->outputs[1], &made->err_len);
    if (sync->ran_out_of_memory || !made->out || !made->err) return error_export(&NO_MEMORY, err);
    if (capture) *capture = made;
    return 0;
}

int kiln_sync_shell(kiln_sync *sync, const char *line, uint64_t timeout_ms,
                    const struct kiln_capture **capture, kiln_error *err) {
    struct kiln_job_options options = {sizeof options, (const char *const[]){"/bin/sh", "-c", line, NULL},
                                       .timeout_ms = timeout_ms};
    return kiln_sync_run(sync, &options, NULL, 0, capture, err);
}

static void on_cell_done(kiln_cell *cell, const struct kiln_cell_result *result, void *data) {
    kiln_sync *sync = cell->context->sandbox->options.data;
    struct kiln_cell_result *kept = &sync->cell_result;
    if (sync->cell.on_done) sync->cell.on_done(cell, result, data);
    sync->is_in_cell = false;
    *kept = *result;
    if (result->error) kept->error = memcpy(&sync->error, result->error, sizeof sync->error);
    if (!result->name) return;

    const char **texts[] = {&kept->name, &kept->value, &kept->traceback};
    size_t len = strlen(result->name) + strlen(result->value) + strlen(result->traceback) + COUNT_OF(texts);
    char *next = (char *)buffer_reserve(&sync->cell_texts, len);
    sync->ran_out_of_memory = !next;
    for (size_t i = 0; next && i < COUNT_OF(texts); i++) {
        const char *text = *texts[i];
        *texts[i] = next;
        next = stpcpy(next, text) + 1;
    }
}

int kiln_sync_cell(kiln_sync *sync, const struct kiln_cell_options *options,
                   const struct kiln_cell_result **result, kiln_error *err) {
    struct error fault;
    if (options_copy(&sync->cell, sizeof sync->cell, options, &fault) < 0) return error_export(&fault, err);
    struct kiln_cell_options own = sync->cell;
    own.size = sizeof own;
    own.on_done = on_cell_done;
    if (begin_job(sync, err) < 0 || kiln_cell_run(sync->sandbox, &own, NULL, err) < 0) return -1;
    sync->is_in_cell = true;
    finish_job(sync);
    if (sync->ran_out_of_memory) return error_export(&NO_MEMORY, err);
    if (result) *result = &sync->cell_result;
    return 0;
}

static int copy(kiln_sync *sync, kiln_file_call *start, const char *guest_path, const char *host_path,
                uint64_t timeout_ms, kiln_error *err) {
    struct kiln_file_options options = {sizeof options,           guest_path,         .other_path = host_path,
                                        .timeout_ms = timeout_ms, .on_done = on_done, .data = sync};
    if (begin_job(sync, err) < 0 || start(sync->sandbox, &options, NULL, err) < 0) return -1;
    finish_job(sync);
    if (sync->result.exit_code == 0) return 0;
    return fail_with(
        OR_DEFAULT(sync->result.error, &((kiln_error){EINTR, "the copy was killed in the guest", ""})), err);
}

int kiln_sync_put(kiln_sync *sync, const char *host_path, const char *guest_path, uint64_t timeout_ms,
                  kiln_error *err) {
    return copy(sync, kiln_file_put, guest_path, host_path, timeout_ms, err);
}

int kiln_sync_get(kiln_sync *sync, const char *guest_path, const char *host_path, uint64_t timeout_ms,
                  kiln_error *err) {
    return copy(sync, kiln_file_get, guest_path, host_path, timeout_ms, err);
}

static void on_saved(kiln_sandbox *sandbox, const struct kiln_snapshot *snapshot, const kiln_error *error,
                     void *data) {
    (void)sandbox, (void)snapshot;
    kiln_sync *sync = data;
    sync->error = error ? *error : (kiln_error){0};
}

/* Waits for the link too, as the guest's processes stand still until it is back. */
int kiln_sync_snapshot(kiln_sync *sync, const char *name, kiln_error *err) {
    if (begin_job(sync, err) < 0 || kiln_sandbox_snapshot(sync->sandbox, name, on_saved, sync, err) < 0)
        return -1;
    while (sync->sandbox && (saving_owes_callback(sync->sandbox) || !sync->sandbox->link.is_current))
        uv_run(&sync->loop, UV_RUN_ONCE);
    return sync->error.code ? fail_with(&sync->error, err) : 0;
}

int kiln_sync_network(kiln_sync *sync, const struct kiln_network_options *options, kiln_error *err) {
    return begin_job(sync, err) < 0 ? -1 : kiln_network_set(sync->sandbox, options, err);
}

int kiln_sync_secrets(kiln_sync *sync, const struct kiln_secrets_options *options, kiln_error *err) {
    struct error fault;
    if (begin_job(sync, err) < 0 || kiln_secrets_set(sync->sandbox, options, err) < 0) return -1;
    finish_job(sync);
    if (!sync->sandbox) return fail_with(&sync->ending, err);
    return secrets_check_trust(sync->sandbox, &fault) < 0 ? error_export(&fault, err) : 0;
}
