#include "host/cli/run_log.h"

#include "host/cli/library.h"
#include "host/store/audit_cell.h"
#include "host/store/audit_trace.h"
#include "host/store/shell_words.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

/* No owner, so that no key sees what the local user has run. */
static void record(struct run_log *log, struct audit_event event) {
    event.sandbox = log->sandbox;
    logbook_record(&log->logbook, event);
}

static json_t *describe_outcome(const struct outcome *outcome) {
    kiln_error error = {.code = outcome->error.code};
    memcpy(error.message, outcome->error.message, sizeof error.message);
    memcpy(error.remedy, outcome->error.remedy, sizeof error.remedy);
    struct kiln_result result = outcome->result;
    result.error = error.message[0] ? &error : NULL;
    return value_of_result(&result);
}

static json_t *size_or_null(uint64_t size) {
    return size ? value_of_count(size) : json_null();
}

void run_log_open(struct run_log *log, const struct settings *settings, kiln_broker *broker,
                  kiln_sandbox *sandbox) {
    if (settings->skips_audit) return;
    log->settings = settings;
    snprintf(log->sandbox, sizeof log->sandbox, "%s", kiln_sandbox_id(sandbox));
    logbook_open(&log->logbook, kiln_broker_home(broker));

    struct kiln_sandbox_options sized = settings->sandbox;
    const char *source = settings->attach ?: sized.rootfs ?: sized.snapshot ?: sized.image ?: "base";
    if (!settings->attach && !sized.rootfs && !sized.snapshot) kiln_sandbox_measure(broker, &sized, NULL);
    const struct member members[] = {
        {"host_pid", json_integer(getpid())},
        {"backend", json_string(kiln_sandbox_backend(sandbox))},
        {"cpus", size_or_null(sized.cpus)},
        {"memory_bytes", size_or_null(sized.memory_bytes)},
        {"disk_bytes", size_or_null(sized.disk_bytes)},
    };
    record(log, (struct audit_event){.kind = "sandbox",
                                     .text = source,
                                     .detail = value_of_members(members, COUNT_OF(members)),
                                     .is_open = true});
}

static void on_trace_started(void *data) {
    ((struct run_log *)data)->is_trace_starting = false;
}

void run_log_trace(struct run_log *log, kiln_sandbox *sandbox) {
    if (!log->logbook.clerk) return;
    kiln_error cause;
    log->is_trace_starting =
        audit_trace_then(log->logbook.clerk, sandbox, NULL, on_trace_started, log, &cause) == 0;
    if (!log->is_trace_starting) library_error(&log->logbook.failure, &cause);
}

void run_log_copy(struct run_log *log, const struct planned_copy *copy, const struct outcome *outcome) {
    bool is_put = copy->direction == COPY_PUT;
    json_t *detail = json_pack(
        "{ss so so* so}", "action", is_put ? "put" : "get", "host_path", value_of_text(copy->host_path),
        "bytes", is_put ? value_of_count(copy->bytes) : NULL, "result", describe_outcome(outcome));
    record(log, (struct audit_event){.kind = "file", .text = copy->guest_path, .detail = detail});
}

/* Their values are where secrets are passed. */
static json_t *names_of_variables(const struct words *env) {
    json_t *names = json_array();
    for (size_t i = 0; i < env->count; i++)
        json_array_append_new(names, value_of_bytes((struct bytes){(const uint8_t *)env->items[i],
                                                                   strcspn(env->items[i], "=")}));
    return names;
}

void run_log_command(struct run_log *log, const kiln_job *job, const char *const *argv) {
    if (!log->logbook.clerk) return;
    const struct settings *settings = log->settings;
    const struct member members[] = {
        {"argv", value_of_texts(argv)},
        {"user", value_of_text(settings->job.user)},
        {"workdir", value_of_text(settings->job.workdir)},
        {"variables", names_of_variables(&settings->env)},
    };
    AUTO_FREE char *line = shell_words(argv);
    log->job = kiln_job_id(job);
    record(log, (struct audit_event){.kind = settings->terminal ? "terminal" : "command",
                                     .job = log->job,
                                     .text = line,
                                     .detail = value_of_members(members, COUNT_OF(members)),
                                     .is_open = true});
    log->transcript = transcript_open(log->logbook.clerk, log->sandbox, log->job);
}

void run_log_output(struct run_log *log, enum kiln_output from, struct bytes output) {
    transcript_add(log->transcript, from, log->offsets[from], output);
    log->offsets[from] += output.len;
}

void run_log_command_end(struct run_log *log, const struct outcome *outcome) {
    if (!log->job) return;
    transcript_close(TAKE(log->transcript));
    audit_end(log->logbook.clerk, log->sandbox, log->job,
              json_pack("{so}", "result", describe_outcome(outcome)));
}

struct cell_log *run_log_cell(struct run_log *log, const kiln_cell *cell,
                              const struct kiln_cell_options *options) {
    struct audit_event who = {.actor = log->logbook.actor, .sandbox = log->sandbox};
    return cell_log_open(log->logbook.clerk, who, cell, options);
}

void run_log_close(struct run_log *log, const struct outcome *outcome) {
    if (!log->settings) return;
    if (log->logbook.clerk)
        audit_end(log->logbook.clerk, log->sandbox, 0,
                  json_pack("{so so}", "origin", value_of_text(outcome->origin[0] ? outcome->origin : NULL),
                            "result", describe_outcome(outcome)));
    logbook_close(&log->logbook, log->settings->quiet);
}
