#include "host/store/audit_trace.h"

#include "host/store/audit.h"
#include "host/store/order.h"
#include "host/store/shell_words.h"
#include "host/store/values.h"
#include "protocol/base/io.h"
#include <inttypes.h>
#include <string.h>

/* Room for a package's installation at once. A guest that floods cannot push others' events out of the log.
 */
#define BURST_EVENTS 10000
#define EVENTS_PER_S 200
#define MOST_EVENTS 100000
#define MOST_BYTES (32 * MIB)

struct tracer {
    struct clerk *clerk;
    kiln_sandbox *sandbox;
    void (*then)(void *data);
    void *data;
    uint64_t allowance, refilled_ms;
    uint64_t events, bytes, left_out;
    char owner[];
};

static void record(struct tracer *tracer, const char *kind, const char *text, json_t *detail) {
    audit_record(tracer->clerk, &(struct audit_event){.kind = kind,
                                                      .owner = tracer->owner[0] ? tracer->owner : NULL,
                                                      .sandbox = kiln_sandbox_id(tracer->sandbox),
                                                      .text = text,
                                                      .detail = detail,
                                                      .is_guests_word = true});
    tracer->events++;
    /* Once as the text, and once in the detail. */
    tracer->bytes += text ? 2 * strlen(text) : 0;
}

static void record_left_out(struct tracer *tracer) {
    if (tracer->left_out == 0) return;
    char text[128];
    snprintf(text, sizeof text, "%" PRIu64 " processes and changes were over the limits of the trace",
             tracer->left_out);
    record(tracer, "gap", text, json_pack("{so}", "left_out", value_of_count(tracer->left_out)));
    tracer->left_out = 0;
}

static void record_process(struct tracer *tracer, const struct kiln_trace *trace) {
    AUTO_FREE char *line = trace->argv && trace->argv[0] ? shell_words(trace->argv) : NULL;
    if (line) tracer->bytes += strlen(trace->path);
    record(tracer, "process", OR_DEFAULT(line, trace->path),
           json_pack("{so so so}", "pid", value_of_count(trace->pid), "path", value_of_text(trace->path),
                     "argv", value_of_texts(trace->argv)));
}

static void record_change(struct tracer *tracer, const struct kiln_trace *trace) {
    record(tracer, "change", trace->path,
           json_pack("{so so}", "pid", value_of_count(trace->pid), "path", value_of_text(trace->path)));
}

/* By whole seconds, so that a steady flood leaves one gap a second, and not one for each event. */
static bool admit(struct tracer *tracer) {
    uint64_t seconds = (monotonic_ms() - tracer->refilled_ms) / 1000;
    tracer->refilled_ms += seconds * 1000;
    tracer->allowance = MIN(tracer->allowance + seconds * EVENTS_PER_S, BURST_EVENTS);
    if (tracer->allowance == 0 || clerk_is_behind(tracer->clerk)) return false;
    tracer->allowance--;
    return true;
}

static void on_trace(kiln_job *job, const struct kiln_trace *trace, void *data) {
    struct tracer *tracer = data;
    if (!admit(tracer)) {
        tracer->left_out++;
        return;
    }
    record_left_out(tracer);
    if (trace->deed == KILN_PROCESS_STARTED)
        record_process(tracer, trace);
    else if (trace->deed == KILN_FILE_CHANGED)
        record_change(tracer, trace);
    else
        record(tracer, "gap", "the guest missed some processes and changes", NULL);

    if (tracer->events < MOST_EVENTS && tracer->bytes < MOST_BYTES) return;
    record(tracer, "gap", "the trace has reached its cap, and ends here", NULL);
    kiln_job_cancel(job);
}

static void on_start(kiln_job *job, void *data) {
    (void)job;
    struct tracer *tracer = data;
    if (tracer->then) TAKE(tracer->then)(tracer->data);
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    AUTO_FREE struct tracer *tracer = data;
    record_left_out(tracer);
    bool was_ended_inside = result->reason == KILN_FAILED || result->reason == KILN_SIGNALED ||
                            result->reason == KILN_OUT_OF_MEMORY || result->reason == KILN_EXITED;
    if (was_ended_inside)
        record(tracer, "gap", "the trace ended early", json_pack("{so}", "result", value_of_result(result)));
    on_start(job, tracer);
    clerk_release(tracer->clerk);
}

int audit_trace_then(struct clerk *clerk, kiln_sandbox *sandbox, const char *owner, void (*then)(void *data),
                     void *data, kiln_error *err) {
    owner = OR_DEFAULT(owner, "");
    size_t size = strlen(owner) + 1;
    struct tracer *tracer = malloc(sizeof *tracer + size);
    if (!tracer) {
        if (err) *err = (kiln_error){ENOMEM, "out of memory", ""};
        return -1;
    }
    *tracer = (struct tracer){.clerk = clerk,
                              .sandbox = sandbox,
                              .then = then,
                              .data = data,
                              .allowance = BURST_EVENTS,
                              .refilled_ms = monotonic_ms()};
    memcpy(tracer->owner, owner, size);

    const struct kiln_trace_options options = {.size = sizeof options,
                                               .on_start = on_start,
                                               .on_trace = on_trace,
                                               .on_done = on_done,
                                               .data = tracer};
    if (kiln_trace_watch(sandbox, &options, NULL, err) < 0) {
        free(tracer);
        return -1;
    }
    clerk_hold(clerk);
    return 0;
}

int audit_trace(struct clerk *clerk, kiln_sandbox *sandbox, const char *owner, kiln_error *err) {
    return audit_trace_then(clerk, sandbox, owner, NULL, NULL, err);
}
