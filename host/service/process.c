#include "host/service/process.h"

#include "host/disk/members.h"
#include "host/service/label.h"
#include "host/service/lifecycle.h"
#include "host/store/audit_cell.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/message.h"
#include <string.h>

#define MAX_READERS 64
#define FULL_BACKLOG_BYTES (256 * KIB)
#define MAX_BACKLOG_BYTES (4 * MIB)
#define FLOWING_BYTES (256 * KIB) /* of a window, beside what the guest keeps for the transcript */

const char *process_text(const struct process *process, const char *member) {
    return text_or_null(process->label, member);
}

/* ---- Readers ---- */

static void set_pace(struct process *process) {
    bool has_room = list_is_empty(&process->readers), is_held = false;
    LIST_EACH (struct reader, reader, &process->readers, in_process) {
        has_room |= reader->events->backlog(reader) < FULL_BACKLOG_BYTES;
        is_held |= reader->holds_output;
    }
    for (enum kiln_output output = KILN_STDOUT; output <= KILN_STDERR; output++)
        (has_room && !is_held ? kiln_job_resume : kiln_job_pause)(process->job, output);
}

void reader_go_on(struct reader *reader) {
    if (reader->process) set_pace(reader->process);
}

void reader_leave(struct reader *reader) {
    struct process *process = TAKE(reader->process);
    list_remove(&reader->in_process);
    if (process) set_pace(process);
}

int process_add_reader(struct process *process, struct reader *reader, struct error *err) {
    size_t count = 0;
    LIST_EACH (struct reader, other, &process->readers, in_process) count++;
    if (count >= MAX_READERS)
        return error_set(err, EAGAIN, "the process has its limit of %d readers", MAX_READERS);
    reader->process = process;
    list_append(&process->readers, &reader->in_process);
    set_pace(process);
    if (process->has_started) reader->events->on_start(reader, process);
    return 0;
}

static void cut(struct reader *reader, const struct error *cause) {
    reader_leave(reader);
    reader->events->on_cut(reader, cause);
}

void processes_cut_readers(struct tenant *tenant, const struct error *cause) {
    LIST_EACH (struct process, process, &tenant->processes, in_tenant)
        LIST_EACH (struct reader, reader, &process->readers, in_process) cut(reader, cause);
}

/* ---- Writers ---- */

int writer_join(struct writer *writer, struct process *process, struct error *err) {
    if (!process->takes_input) {
        error_format(err, EINVAL, "the process's stdin is not enabled, or has been closed");
        return error_remedy(err, "start it with stdin");
    }
    writer->process = process;
    list_append(&process->writers, &writer->in_process);
    return 0;
}

static void wake_next_writer(struct process *process) {
    if (list_is_empty(&process->waiting_writers)) return;
    struct writer *writer = CONTAINER_OF(process->waiting_writers.next, struct writer, waiting);
    writer->on_room(writer);
}

static void end_turn(struct writer *writer, struct process *process) {
    bool had_turn = process->waiting_writers.next == &writer->waiting;
    list_remove(&writer->waiting);
    if (had_turn) wake_next_writer(process);
}

size_t writer_write(struct writer *writer, struct bytes bytes) {
    struct process *process = writer->process;
    list_append(&process->waiting_writers, &writer->waiting);
    if (process->waiting_writers.next != &writer->waiting) return 0;
    size_t taken = kiln_job_write(process->job, bytes.data, bytes.len);
    if (taken == bytes.len) end_turn(writer, process);
    return taken;
}

void writer_leave(struct writer *writer) {
    struct process *process = TAKE(writer->process);
    list_remove(&writer->in_process);
    if (process) end_turn(writer, process);
}

/* On a terminal that is only a key, which can be pressed again. */
void process_close_input(struct process *process) {
    process->takes_input = process->is_terminal;
    kiln_job_close_input(process->job);
}

/* ---- The job's callbacks ---- */

static void on_soft_timeout(kiln_job *job, void *data) {
    (void)job;
    struct process *process = data;
    process->is_overdue = true;
    if (!process->has_started) return; /* a client must hear of the start first */
    char message[LABEL_WARNING_BYTES];
    label_word_warning(process->label, message);
    LIST_EACH (struct reader, reader, &process->readers, in_process)
        reader->events->on_warning(reader, message);
}

static void tell_refusal(void *data, const char *message) {
    struct process *process = data;
    LIST_EACH (struct reader, reader, &process->readers, in_process)
        if (reader->events->on_refusal) reader->events->on_refusal(reader, message);
}

void processes_tell_refusals(struct tenant *tenant) {
    LIST_EACH (struct process, process, &tenant->processes, in_tenant)
        if (process->has_started) hearing_catch_up(&process->hearing, tenant, tell_refusal, process);
}

static void on_start(kiln_job *job, void *data) {
    struct process *process = data;
    process->has_started = true;
    LIST_EACH (struct reader, reader, &process->readers, in_process)
        reader->events->on_start(reader, process);
    if (process->is_overdue) on_soft_timeout(job, process);
    hearing_catch_up(&process->hearing, process->tenant, tell_refusal, process);
}

/* The guest keeps what the log does not have yet, for the next server should this one die. */
static void confirm_output(void *data) {
    struct process *process = data;
    for (enum kiln_output output = KILN_STDOUT; output <= KILN_STDERR; output++)
        kiln_job_confirm(process->job, output, transcript_safe_offset(process->transcript, output));
}

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    static const struct error behind = {ENOBUFS,
                                        "this client fell more than 4 MiB behind the process's other readers",
                                        "connect to the process again, and keep reading"};
    struct process *process = data;
    uint64_t offset = kiln_job_offset(job, from);
    transcript_add(process->transcript, from, offset, (struct bytes){bytes, len});
    confirm_output(process);
    LIST_EACH (struct reader, reader, &process->readers, in_process) {
        if (reader->events->backlog(reader) > MAX_BACKLOG_BYTES)
            cut(reader, &behind);
        else
            reader->events->on_output(reader, from, offset, (struct bytes){bytes, len});
    }
    set_pace(process);
}

static void on_writable(kiln_job *job, void *data) {
    (void)job;
    wake_next_writer(data);
}

static void process_free(struct process *process) {
    list_remove(&process->in_tenant);
    hearing_end(&process->hearing);
    leases_end(process->leases);
    json_decref(process->label);
    free(process);
}

struct ending {
    struct tenant *tenant;
    uint64_t job;
};

static void confirm_end(void *data) {
    AUTO_FREE struct ending *ending = data;
    if (ending->tenant->sandbox) kiln_job_confirm_end(ending->tenant->sandbox, ending->job);
    tenant_release(ending->tenant);
}

static void close_transcript(struct process *process) {
    struct ending *ending = malloc(sizeof *ending);
    if (ending) {
        *ending = (struct ending){tenant_hold(process->tenant), kiln_job_id(process->job)};
        transcript_close_then(TAKE(process->transcript), confirm_end, ending);
    } else {
        transcript_close(TAKE(process->transcript));
        kiln_job_confirm_end(process->tenant->sandbox, kiln_job_id(process->job));
    }
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    struct process *process = data;
    struct tenant *tenant = process->tenant;
    struct error cause;
    bool is_cut = lifecycle_explains(tenant, result, &cause);
    list_remove(&process->in_tenant); /* so that nobody joins it from the callbacks below */
    transcript_flush(process->transcript);
    if (!is_cut || cause.code == ESANDBOX_GONE)
        audit_end(tenant->service->clerk, tenant->id, kiln_job_id(job),
                  json_pack("{si so}", "pid", kiln_job_pid(job), "result", value_of_result(result)));
    close_transcript(process);

    LIST_EACH (struct reader, reader, &process->readers, in_process) {
        reader_leave(reader);
        if (is_cut)
            reader->events->on_cut(reader, &cause);
        else
            reader->events->on_end(reader, process, result);
    }
    for (struct list *node; (node = list_pop(&process->writers));) {
        struct writer *writer = CONTAINER_OF(node, struct writer, in_process);
        list_remove(&writer->waiting);
        writer->process = NULL;
        writer->on_room(writer);
    }
    process_free(process);
}

/* ---- Starting and inheriting ---- */

static struct process *process_new(struct tenant *tenant, struct kiln_job_options *options) {
    struct process *process = malloc(sizeof *process);
    if (!process) return NULL;
    *process = (struct process){.tenant = tenant, .hearing = hearing_begin(tenant)};
    list_init(&process->readers);
    list_init(&process->writers);
    list_init(&process->waiting_writers);
    options->size = sizeof *options;
    options->flags |= KILN_JOB_CONFIRM;
    options->window_bytes = transcript_unsafe_bytes(tenant->service->clerk) + FLOWING_BYTES;
    options->on_start = on_start;
    options->on_output = on_output;
    options->on_writable = on_writable;
    options->on_soft_timeout = on_soft_timeout;
    options->on_done = on_done;
    options->data = process;
    return process;
}

static void enrol(struct process *process, json_t *argv, const char *actor) {
    struct tenant *tenant = process->tenant;
    struct clerk *clerk = tenant->service->clerk;
    uint64_t id = kiln_job_id(process->job);
    process->is_terminal = flag_at(process->label, "terminal");
    process->takes_input = flag_at(process->label, "input");
    list_append(&tenant->processes, &process->in_tenant);

    AUTO_FREE char *line = label_command_line(argv);
    audit_record(clerk, &(struct audit_event){process->is_terminal ? "terminal" : "command", tenant->owner,
                                              actor, tenant->id, id, OR_DEFAULT(line, ""),
                                              label_for_audit(process->label, argv), .is_open = true});
    process->transcript = transcript_open(clerk, tenant->id, id);
    transcript_watch(process->transcript, confirm_output, process);
}

int process_start(struct tenant *tenant, const struct process_order *order, struct reader *reader,
                  struct error *err) {
    struct kiln_job_options options = order->job;
    if (!(options.flags & KILN_JOB_TERMINAL))
        options.soft_timeout_ms = OR_DEFAULT(options.soft_timeout_ms, tenant->wishes.soft_timeout_ms);
    AUTO(command_words_free) struct command_words words = {0};
    struct process *process = NULL;
    *err = NO_MEMORY;
    if (service_check_load(tenant->service, err) < 0 ||
        command_words_make(&words, tenant, order, &options, err) < 0 ||
        !(process = process_new(tenant, &options))) {
        leases_end(order->leases);
        return -1;
    }

    kiln_error cause;
    process->leases = order->leases;
    options.leases = order->leases ? leases_list(order->leases) : NULL;
    if (kiln_job_start(tenant->sandbox, &options, &process->job, &cause) < 0) {
        process_free(process);
        return error_import(err, &cause);
    }
    process->label = json_incref(words.label);
    enrol(process, order->argv, order->actor);
    if (order->leases) leases_begin(order->leases, order->actor, kiln_job_id(process->job));
    return process_add_reader(process, reader, err);
}

static bool has_process(const struct tenant *tenant, uint64_t id) {
    LIST_EACH (struct process, process, &tenant->processes, in_tenant)
        if (kiln_job_id(process->job) == id) return true;
    return false;
}

static void end_missing(void *data, json_t *events, const struct error *failure) {
    static const kiln_error lost = {ECONNABORTED, "the job was gone when its sandbox came back", ""};
    static const struct kiln_result result = {KILN_VM_LOST, 125, .error = &lost};
    struct tenant *tenant = data;
    for (size_t i = 0; !failure && tenant->state == TENANT_RUNNING && i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        uint64_t id = (uint64_t)number_at(event, "job");
        if (json_is_null(json_object_get(event, "ended")) && !has_process(tenant, id) &&
            !tenant->service->is_closing)
            audit_end(tenant->service->clerk, tenant->id, id,
                      json_pack("{so}", "result", value_of_result(&result)));
    }
    tenant_release(tenant);
}

void processes_inherit(struct tenant *tenant, bool has_past) {
    uint64_t ids[MAX_JOBS];
    size_t count = kiln_job_list_inherited(tenant->sandbox, ids, MAX_JOBS);
    for (size_t i = 0; i < MIN(count, MAX_JOBS); i++) {
        struct kiln_job_options options = {0};
        struct process *process = process_new(tenant, &options);
        if (!process || kiln_job_adopt(tenant->sandbox, ids[i], &options, &process->job, NULL) < 0) {
            free(process);
            continue;
        }
        process->label = json_loads(kiln_job_label(process->job), 0, NULL);
        if (process->label)
            enrol(process, json_object_get(process->label, "argv"), "inherited");
        else
            kiln_job_cancel(process->job); /* it served one call, whose client has gone */
    }
    if (has_past)
        audit_search(tenant->service->clerk,
                     &(struct audit_query){.sandbox = tenant->id, .kinds = PROCESS_KINDS "," CELL_KIND},
                     end_missing, tenant_hold(tenant));
}
