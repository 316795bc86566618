#include "host/api/errand.h"

#include "host/api/verdict.h"
#include "host/service/lifecycle.h"
#include "host/store/values.h"
#include "protocol/base/text.h"

#define HELD_BACK_BYTES (256 * KIB)

/* Whatever a guest's file holds, no browser may run it as a page of this server. */
#define HEADERS_OF(errand)                                                                     \
    HTTP_HEADERS({"Content-Type", (errand)->plan.type}, {"X-Content-Type-Options", "nosniff"}, \
                 {"Content-Security-Policy", "sandbox"})

struct error failure_of_job(struct tenant *tenant, const struct kiln_result *result) {
    struct error failure;
    if (tenant && lifecycle_explains(tenant, result, &failure)) return failure;
    if (result->error)
        error_import(&failure, result->error);
    else
        error_format(&failure, EIO, "it ended with the status %d (%s)", result->exit_code,
                     kiln_reason_name(result->reason));
    if (failure.code == EINVAL && text_starts_with(failure.message, "the image has no "))
        failure.code = EUNKNOWN_USER;
    return failure;
}

static void audit(const struct call *call, const char *failure) {
    const struct errand *errand = call->errand;
    if (!errand->plan.action) return;
    tenant_audit(call->tenant, call->caller.name, "file", errand->path,
                 json_pack("{ss so so so* so*}", "action", errand->plan.action, "bytes",
                           value_of_count(errand->moved_bytes), "user", value_of_text(call->user), "to",
                           errand->other_path[0] ? value_of_text(errand->other_path) : NULL, "error",
                           failure ? value_of_text(failure) : NULL));
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct call *call = data;
    struct errand *errand = call->errand;
    errand->job = NULL;
    if (result->reason == KILN_EXITED && result->exit_code == 0) {
        audit(call, NULL);
        errand->plan.then(call);
    } else {
        struct error failure = failure_of_job(call->tenant, result);
        audit(call, failure.message);
        if (errand->plan.otherwise)
            errand->plan.otherwise(call, &failure);
        else
            call_fail(call, &failure);
    }
    call_release(call);
}

static bool prepare(struct call *call, struct errand_plan plan, const char *path, const char *other_path) {
    struct error err = NO_MEMORY;
    if (!call->errand) call->errand = calloc(1, sizeof *call->errand);
    if (!call->errand || (call->tenant && tenant_check(call->tenant, &err) < 0) ||
        (plan.action && service_check_load(call->service, &err) < 0)) {
        call_fail(call, &err);
        return false;
    }
    struct errand *errand = call->errand;
    *errand = (struct errand){.plan = plan};
    snprintf(errand->path, sizeof errand->path, "%s", OR_DEFAULT(path, ""));
    snprintf(errand->other_path, sizeof errand->other_path, "%s", OR_DEFAULT(other_path, ""));
    return true;
}

static bool has_started(struct call *call, int status, const kiln_error *cause) {
    if (status == 0) return call_hold(call);
    call_conclude(call, status, cause);
    return false;
}

bool errand_on_file(struct call *call, kiln_file_call *operation, struct kiln_file_options options,
                    struct errand_plan plan) {
    kiln_error cause;
    options.size = sizeof options;
    options.user = call->user;
    options.on_done = on_done;
    options.data = call;
    return prepare(call, plan, options.path, options.other_path) &&
           has_started(call, operation(call->tenant->sandbox, &options, &call->errand->job, &cause), &cause);
}

bool errand_in_volume(struct call *call, kiln_sandbox *sandbox, kiln_file_call *operation,
                      struct kiln_file_options options, struct errand_plan plan) {
    kiln_error cause;
    options.size = sizeof options;
    options.on_done = on_done;
    options.data = call;
    return prepare(call, plan, options.path, NULL) &&
           has_started(call, operation(sandbox, &options, &call->errand->job, &cause), &cause);
}

bool errand_run(struct call *call, const char *path, struct kiln_job_options options,
                struct errand_plan plan) {
    kiln_error cause;
    options.size = sizeof options;
    options.user = call->user;
    options.on_done = on_done;
    options.data = call;
    return prepare(call, plan, path, NULL) &&
           has_started(call, kiln_job_start(call->tenant->sandbox, &options, &call->errand->job, &cause),
                       &cause);
}

bool errand_watch_stats(struct call *call, struct kiln_stats_options options, struct errand_plan plan) {
    kiln_error cause;
    options.size = sizeof options;
    options.on_done = on_done;
    options.data = call;
    return prepare(call, plan, NULL, NULL) &&
           has_started(call, kiln_stats_watch(call->tenant->sandbox, &options, &call->errand->job, &cause),
                       &cause);
}

static kiln_job *job_of(const struct call *call) {
    return call->errand ? call->errand->job : NULL;
}

void errand_cancel(struct call *call) {
    if (job_of(call)) kiln_job_cancel(job_of(call));
}

/* ---- From the client ---- */

size_t errand_feed(struct call *call, struct bytes bytes) {
    if (!job_of(call)) return bytes.len;
    size_t taken = kiln_job_write(job_of(call), bytes.data, bytes.len);
    call->errand->moved_bytes += taken;
    return taken;
}

void errand_end_feed(struct call *call) {
    if (job_of(call)) kiln_job_close_input(job_of(call));
}

void errand_on_writable(kiln_job *job, void *data) {
    (void)job;
    call_resume_body(data);
}

/* ---- To the client ---- */

void errand_keep_pace(struct call *call) {
    if (job_of(call) && call_unsent_bytes(call) > FULL_REPLY_BYTES) kiln_job_pause(job_of(call), KILN_STDOUT);
}

void errand_go_on(struct call *call) {
    if (job_of(call)) kiln_job_resume(job_of(call), KILN_STDOUT);
}

void errand_spool(struct call *call, struct bytes bytes) {
    call->errand->moved_bytes += bytes.len;
    if (!call->has_begun && call->buffer.len + bytes.len <= HELD_BACK_BYTES) {
        if (buffer_append(&call->buffer, bytes.data, bytes.len) < 0) call_fail(call, &NO_MEMORY);
        return;
    }
    call_begin(call, HEADERS_OF(call->errand));
    call_add_bytes(call, buffer_bytes(&call->buffer));
    buffer_free(&call->buffer);
    call_add_bytes(call, bytes);
    errand_keep_pace(call);
}

void errand_on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job, (void)from;
    errand_spool(data, (struct bytes){bytes, len});
}

void errand_end_spool(struct call *call) {
    if (call->has_begun)
        call_end(call);
    else
        call_reply_bytes(call, 200, HEADERS_OF(call->errand), buffer_bytes(&call->buffer));
}
