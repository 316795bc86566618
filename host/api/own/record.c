#include "host/api/own/record.h"

#include "host/disk/members.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>

struct inquiry {
    struct call *call;
    uint64_t job;
    records_found *found;
};

/* A label and an audit event's detail have the same words. Takes `pid` and `result`. */
static json_t *record_of(uint64_t job, json_t *words, bool is_terminal, json_t *started, bool is_over,
                         json_t *pid, json_t *result) {
    json_t *argv = json_object_get(words, "argv");
    return json_pack("{so so so sO? sO? sO? sb ss sO? so?}", "id", value_of_count(job), "pid",
                     OR_DEFAULT(pid, json_integer(0)), "argv", argv ? json_incref(argv) : json_array(), "tag",
                     json_object_get(words, "tag"), "user", json_object_get(words, "user"), "workdir",
                     json_object_get(words, "workdir"), "terminal", is_terminal, "state",
                     is_over ? "finished" : "running", "started", started, "result", result);
}

json_t *record_of_process(const struct process *process, const struct kiln_result *result) {
    return record_of(kiln_job_id(process->job), process->label, process->is_terminal,
                     json_object_get(process->label, "started"), result,
                     json_integer(kiln_job_pid(process->job)), result ? value_of_result(result) : NULL);
}

static uint64_t job_of(const json_t *event) {
    return (uint64_t)number_at(event, "job");
}

static json_t *record_of_event(const json_t *event) {
    json_t *detail = json_object_get(event, "detail");
    return record_of(job_of(event), detail, says(event, "kind", "terminal"), json_object_get(event, "time"),
                     !json_is_null(json_object_get(event, "ended")),
                     json_incref(json_object_get(detail, "pid")),
                     json_incref(json_object_get(detail, "result")));
}

struct process *record_process(const struct call *call, uint64_t job) {
    if (!call->tenant) return NULL;
    LIST_EACH (struct process, process, &call->tenant->processes, in_tenant)
        if (kiln_job_id(process->job) == job) return process;
    return NULL;
}

static bool has_event(const json_t *events, uint64_t job) {
    for (size_t i = json_array_size(events); i > 0; i--)
        if (job_of(json_array_get(events, i - 1)) == job) return true;
    return false;
}

/* Those that run may be older than the log's page, or than the log. */
static json_t *records_of(const struct inquiry *inquiry, const json_t *events) {
    const struct call *call = inquiry->call;

    json_t *records = json_array();
    if (call->tenant) {
        LIST_EACH (struct process, process, &call->tenant->processes, in_tenant) {
            uint64_t job = kiln_job_id(process->job);
            if ((!inquiry->job || job == inquiry->job) && !has_event(events, job))
                json_array_append_new(records, record_of_process(process, NULL));
        }
    }
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const struct process *process =
            json_is_null(json_object_get(event, "ended")) ? record_process(call, job_of(event)) : NULL;
        json_array_append_new(records, process ? record_of_process(process, NULL) : record_of_event(event));
    }
    return records;
}

static void on_searched(void *data, json_t *events, const struct error *failure) {
    AUTO_FREE struct inquiry *inquiry = data;
    struct call *call = inquiry->call;
    json_auto_t *records = failure ? NULL : records_of(inquiry, events);
    if (!records)
        call_fail(call, OR_DEFAULT(failure, &NO_MEMORY));
    else if (json_array_size(records) == 0 && !call->tenant)
        call_refuse(call, ESANDBOX_GONE,
                    "the sandbox %.64s was not found, and the audit log has no such job of it",
                    call->segments[0]);
    else if (json_array_size(records) == 0 && inquiry->job)
        call_refuse(call, ESRCH, "the sandbox has no job %" PRIu64 ", or the audit log no longer keeps it",
                    inquiry->job);
    else if (call_is_open(call))
        inquiry->found(call, records);
    call_release(call);
}

void records_find(struct call *call, uint64_t job, records_found *found) {
    struct inquiry *inquiry = malloc(sizeof *inquiry);
    if (!inquiry) {
        call_fail(call, &NO_MEMORY);
        return;
    }
    *inquiry = (struct inquiry){call_hold(call), job, found};
    audit_search(call->service->clerk,
                 &(struct audit_query){call->caller.owner, call->segments[0], PROCESS_KINDS, .job = job},
                 on_searched, inquiry);
}
