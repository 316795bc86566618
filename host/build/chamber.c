#include "host/build/chamber.h"

#include "host/build/tell.h"
#include "host/disk/image.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define DEFAULT_MAX_CPUS 4
#define DEFAULT_MEMORY_BYTES (2 * GIB)
#define DEFAULT_DISK_BYTES (16 * GIB)
#define MAX_OUTPUT_BYTES (256 * MIB)
#define LIMIT_IN_DISKS 4 /* a folder that was renamed, and sparse files, can be larger than the disk */

/* ---- The VM ---- */

static void on_ready(kiln_sandbox *sandbox, void *data) {
    (void)sandbox;
    ((struct chamber *)data)->is_settled = true;
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    struct chamber *chamber = data;
    chamber->sandbox = NULL;
    chamber->is_settled = true;
    error_from_kiln(&chamber->ending,
                    OR_DEFAULT(end->error, &((kiln_error){ESHUTDOWN, "its VM has ended", ""})));
}

static int check_alive(const struct chamber *chamber, struct error *err) {
    return chamber->sandbox ? 0 : ERROR_RESULT(*err = chamber->ending);
}

int chamber_open_as(struct chamber *chamber, struct build *build, struct kiln_sandbox_options options,
                    struct error *err) {
    kiln_error cause;
    *chamber = (struct chamber){.build = build};
    options.size = sizeof options;
    options.backend = text_or_null(build->task, "backend");
    /* gVisor has no disk to take a layer from, and runs what a VM has built. */
    if (strcmp(OR_DEFAULT(kiln_backend_choose(options.backend, NULL), ""), "gvisor") == 0)
        options.backend = "auto";
    options.on_ready = on_ready;
    options.on_end = on_end;
    options.data = chamber;
    if (kiln_sandbox_prepare(build->broker, &options, -1, &cause) < 0 ||
        kiln_sandbox_measure(build->broker, &options, &cause) < 0 ||
        kiln_sandbox_create(build->broker, &options, &chamber->sandbox, &cause) < 0)
        return error_from_kiln(err, &cause);
    chamber->max_bytes = LIMIT_IN_DISKS * options.disk_bytes;
    return await_flag(&build->loop, &chamber->is_settled, err) < 0 ? -1 : check_alive(chamber, err);
}

int chamber_open(struct chamber *chamber, struct build *build, const struct stack *stack, struct error *err) {
    json_auto_t *settings = json_pack("{si}", "format", IMAGE_FORMAT);
    struct kiln_sandbox_options options = {
        .image = BENCH,
        .images = build->work_path,
        .cpus = OR_DEFAULT(count_at(build->task, "cpus"), MIN(uv_available_parallelism(), DEFAULT_MAX_CPUS)),
        .memory_bytes = OR_DEFAULT(count_at(build->task, "memory_bytes"),
                                   MIN(DEFAULT_MEMORY_BYTES, uv_get_total_memory() / 2)),
        .disk_bytes = OR_DEFAULT(count_at(build->task, "disk_bytes"), DEFAULT_DISK_BYTES),
        .flags = KILN_SANDBOX_COLD};
    kiln_error cause;
    *chamber = (struct chamber){0};
    if (stack_lay_out(build, stack, settings, err) < 0 || chamber_open_as(chamber, build, options, err) < 0)
        return -1;
    return kiln_network_set(chamber->sandbox, &build->network, &cause) < 0 ? error_from_kiln(err, &cause) : 0;
}

void chamber_close(struct chamber *chamber) {
    if (chamber->sandbox) kiln_sandbox_kill(chamber->sandbox);
    while (chamber->sandbox) uv_run(&chamber->build->loop, UV_RUN_ONCE);
}

/* ---- Its jobs ---- */

struct errand {
    struct chamber *chamber;
    kiln_job *job; /* until it is done */
    bool has_news; /* it is done, or has room for input */
    struct error failure;
    struct buffer pending[2]; /* of a command */
    struct encoder encoder;
    struct decoder decoder;
};

static void errand_close(struct errand *errand) {
    if (errand->job) kiln_job_cancel(errand->job);
    while (errand->job) uv_run(&errand->chamber->build->loop, UV_RUN_ONCE);
    for (size_t i = 0; i < COUNT_OF(errand->pending); i++) {
        tell_output(&errand->pending[i], (struct bytes){0});
        buffer_free(&errand->pending[i]);
    }
    encoder_free(&errand->encoder);
    decoder_free(&errand->decoder);
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct errand *errand = data;
    errand->job = NULL;
    errand->has_news = true;
    if (errand->failure.code || result->exit_code == 0) return;
    if (result->error)
        error_from_kiln(&errand->failure, result->error);
    else if (result->signal)
        error_format(&errand->failure, ECHILD, "it was killed by signal %d", result->signal);
    else
        error_format(&errand->failure, ECHILD, "it exited with status %d", result->exit_code);
}

static int finish(struct errand *errand, struct error *err) {
    while (errand->job) {
        errand->has_news = false;
        if (await_flag(&errand->chamber->build->loop, &errand->has_news, err) < 0) return -1;
    }
    return errand->failure.code ? ERROR_RESULT(*err = errand->failure) : 0;
}

static void on_command_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len,
                              void *data) {
    (void)job;
    tell_output(&((struct errand *)data)->pending[from == KILN_STDERR], (struct bytes){bytes, len});
}

int chamber_run(struct chamber *chamber, struct kiln_job_options options, struct error *err) {
    AUTO(errand_close) struct errand errand = {.chamber = chamber};
    kiln_error cause;
    options.size = sizeof options;
    options.timeout_ms = count_at(chamber->build->task, "timeout_ms");
    options.max_output_bytes = MAX_OUTPUT_BYTES;
    options.on_output = on_command_output;
    options.on_done = on_done;
    options.data = &errand;
    if (check_alive(chamber, err) < 0) return -1;
    if (kiln_job_start(chamber->sandbox, &options, &errand.job, &cause) < 0)
        return error_from_kiln(err, &cause);
    return finish(&errand, err);
}

static void on_writable(kiln_job *job, void *data) {
    (void)job;
    ((struct errand *)data)->has_news = true;
}

static void on_records(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    struct errand *errand = data;
    struct error err;
    if (from != KILN_STDOUT || !errand->decoder.sink ||
        decoder_feed(&errand->decoder, (struct bytes){bytes, len}, &err) == 0)
        return;
    errand->failure = err;
    kiln_job_cancel(job);
}

static int start(struct errand *errand, kiln_file_call *call, const char *path, struct error *err) {
    struct chamber *chamber = errand->chamber;
    struct kiln_file_options options = {sizeof options,
                                        path,
                                        "root",
                                        .max_bytes = chamber->max_bytes + GIB, /* with the members' heads */
                                        .timeout_ms = count_at(chamber->build->task, "timeout_ms"),
                                        .on_output = on_records,
                                        .on_writable = on_writable,
                                        .on_done = on_done,
                                        .data = errand};
    kiln_error cause;
    if (check_alive(chamber, err) < 0) return -1;
    return call(chamber->sandbox, &options, &errand->job, &cause) < 0 ? error_from_kiln(err, &cause) : 0;
}

static int write_to_job(struct encoder *encoder, struct bytes bytes, struct error *err) {
    struct errand *errand = CONTAINER_OF(encoder, struct errand, encoder);
    while (errand->job) {
        size_t taken = kiln_job_write(errand->job, bytes.data, bytes.len);
        if (taken == bytes.len) return 0;
        bytes = (struct bytes){bytes.data + taken, bytes.len - taken};
        errand->has_news = false;
        if (await_flag(&errand->chamber->build->loop, &errand->has_news, err) < 0) return -1;
    }
    return finish(errand, err);
}

int chamber_place(struct chamber *chamber, const struct place *place, const struct source *source,
                  struct digest *digest, struct error *err) {
    AUTO(errand_close) struct errand errand = {chamber, .encoder = encoder_to(write_to_job)};
    AUTO(fingerprint_free) struct fingerprint print = fingerprint_before(&errand.encoder.sink);
    if (start(&errand, kiln_file_place, NULL, err) < 0 ||
        encoder_add(&errand.encoder, &(struct record){RECORD_PLACE, .place = *place}, err) < 0 ||
        (source && source->pour(source->data, &print.sink, err) < 0) ||
        encoder_finish(&errand.encoder, err) < 0)
        return -1;
    if (errand.job) kiln_job_close_input(errand.job);
    if (digest) *digest = digester_finish(&print.digester);
    return finish(&errand, err);
}

static int receive(struct chamber *chamber, kiln_file_call *call, const char *path, struct sink *sink,
                   struct error *err) {
    AUTO(errand_close) struct errand errand = {chamber, .decoder = {sink, .max_bytes = chamber->max_bytes}};
    if (start(&errand, call, path, err) < 0 || finish(&errand, err) < 0) return -1;
    return errand.decoder.is_finished ? 0 : error_set(err, EPROTO, "the guest's files were cut short");
}

int chamber_gather(struct chamber *chamber, const char *pattern, struct sink *sink, struct error *err) {
    return receive(chamber, kiln_file_gather, pattern, sink, err);
}

int pour_changes(const void *data, struct sink *sink, struct error *err) {
    return receive((struct chamber *)data, kiln_file_changes, NULL, sink, err);
}
