#include "host/broker/records.h"

#include "host/broker/boundary.h"
#include "protocol/base/cleanup.h"
#include "protocol/record.h"

_Static_assert((int)KILN_SPECIAL == ENTRY_SPECIAL && (int)KILN_ATTRIBUTES == CHANGE_ATTRIBUTES &&
                   (int)KILN_DEEDS_MISSED == DEEDS_MISSED,
               "these pass as they are");

struct records {
    struct record_callbacks callbacks;
    struct buffer in;
    struct frame_reader reader;
    struct stats previous;
};

static enum kiln_file_type type_of(uint64_t type) {
    return type >= ENTRY_FILE && type < ENTRY_SPECIAL ? (enum kiln_file_type)type : KILN_SPECIAL;
}

static struct kiln_entry entry_of(const struct file_entry *from) {
    return (struct kiln_entry){
        .path = from->path,
        .target = from->target,
        .owner = from->owner,
        .group = from->group,
        .type = type_of(from->type),
        .mode = from->mode & ALLPERMS,
        .uid = (uint32_t)from->uid,
        .gid = (uint32_t)from->gid,
        .size_bytes = from->size_bytes,
        .modified_s = from->modified_s,
        .modified_ns = (uint32_t)MIN(from->modified_ns, 999999999),
        .target_type = from->target_type ? type_of(from->target_type) : 0,
        .target_mode = from->target_mode & ALLPERMS,
        .attributes = from->attributes,
    };
}

/* Callers may rely on the "=". */
static int check_entry(const struct file_entry *entry, struct error *err) {
    for (const char *const *attribute = entry->attributes; *attribute; attribute++)
        if (!strchr(*attribute, '=')) return error_set(err, EPROTO, "an attribute has no value");
    return 0;
}

static int pass_entry(kiln_job *job, const struct record_callbacks *callbacks, const struct file_entry *from,
                      struct error *err) {
    if (check_entry(from, err) < 0) return -1;
    struct kiln_entry entry = entry_of(from);
    if (callbacks->on_entry) callbacks->on_entry(job, &entry, job->setup.data);
    return 0;
}

static int pass_change(kiln_job *job, const struct record_callbacks *callbacks, const struct change *from,
                       struct error *err) {
    if (from->kind < CHANGE_CREATED || from->kind > CHANGE_ATTRIBUTES) return 0;
    if (check_entry(&from->entry, err) < 0) return -1;
    enum kiln_change change = (enum kiln_change)from->kind;
    struct kiln_entry entry = entry_of(&from->entry);
    if (callbacks->on_change) callbacks->on_change(job, change, from->path, job->setup.data);
    if (callbacks->on_changed_entry && !job->discards_output)
        callbacks->on_changed_entry(job, change, from->path, from->entry.type ? &entry : NULL,
                                    job->setup.data);
    return 0;
}

static double cpu_percent(const struct stats *before, const struct stats *now) {
    double available_ms = ((double)now->uptime_ms - (double)before->uptime_ms) * (double)now->cpus;
    double busy_ms = (double)now->cpu_ms - (double)before->cpu_ms;
    return available_ms > 0 && busy_ms > 0 ? MIN(100 * busy_ms / available_ms, 100) : 0;
}

static void pass_stats(kiln_job *job, struct records *records, const struct stats *from) {
    struct kiln_stats stats = {
        .uptime_ms = from->uptime_ms,
        .cpus = from->cpus,
        .cpu_ms = from->cpu_ms,
        .cpu_percent = cpu_percent(&records->previous, from),
        .memory_total_bytes = from->memory_total_bytes,
        .memory_used_bytes = from->memory_used_bytes,
        .memory_cache_bytes = from->memory_cache_bytes,
        .disk_total_bytes = from->disk_total_bytes,
        .disk_used_bytes = from->disk_used_bytes,
        .read_bytes = from->read_bytes,
        .written_bytes = from->written_bytes,
    };
    records->previous = *from;
    records->callbacks.on_stats(job, &stats, job->setup.data);
}

static void pass_trace(kiln_job *job, const struct record_callbacks *callbacks, const struct trace *from) {
    if (from->deed < DEED_PROCESS_STARTED || from->deed > DEEDS_MISSED) return;
    struct kiln_trace trace = {(enum kiln_deed)from->deed, (uint32_t)from->pid, from->path, from->argv};
    callbacks->on_trace(job, &trace, job->setup.data);
}

static int pass_record(kiln_job *job, struct records *records, const struct record *record,
                       struct error *err) {
    const struct record_callbacks *callbacks = &records->callbacks;
    if (record->type == RECORD_ENTRY) return pass_entry(job, callbacks, &record->entry, err);
    if (record->type == RECORD_CHANGE) return pass_change(job, callbacks, &record->change, err);
    if (record->type == RECORD_STATS && callbacks->on_stats) pass_stats(job, records, &record->stats);
    if (record->type == RECORD_TRACE && callbacks->on_trace) pass_trace(job, callbacks, &record->trace);
    return 0;
}

/* Returns 1 after a step, and 0 once all that has arrived is used up. */
static int step(kiln_job *job, struct records *records, struct error *err) {
    struct record record;
    int got = frame_read(&records->reader, &records->in, &record_vocabulary, &record, err);
    if (got > 0 && pass_record(job, records, &record, err) < 0) return -1;
    if (got != 0) return got;
    if (job->outputs[0].ring.len > 0)
        return ring_move(&job->outputs[0].ring, &records->in) < 0 ? error_no_memory(err) : 1;
    return job->has_exited && records->in.len && !job->result.exit_code
               ? error_set(err, EPROTO, "a record was cut short")
               : 0;
}

static bool advance(kiln_job *job) {
    struct error err;
    int more = 1;
    while (more > 0 && !job_is_paused(job, 0) && !job->discards_output)
        more = step(job, job->setup.state, &err);
    if (more < 0) job_abort(job, KILN_FAILED, &err);
    return job->is_aborted || more == 0;
}

static void free_records(kiln_job *job) {
    struct records *records = job->setup.state;
    buffer_free(&records->in);
    frame_reader_free(&records->reader);
    free(records);
}

int records_start(kiln_sandbox *sandbox, const struct start *start, struct job_setup setup,
                  struct record_callbacks callbacks, kiln_job **job, struct error *err) {
    static const struct job_kind kind = {.advance = advance, .free = free_records};
    struct records *records = calloc(1, sizeof *records);
    if (!records) return error_no_memory(err);
    records->callbacks = callbacks;
    setup.kind = &kind;
    setup.state = records;
    if (job_create(sandbox, start, &setup, job, err) == 0) return 0;
    free(records);
    return -1;
}

static int watch_stats(kiln_sandbox *sandbox, const struct kiln_stats_options *given, kiln_job **job,
                       struct error *err) {
    struct kiln_stats_options options;
    if (options_copy(&options, sizeof options, given, err) < 0) return -1;
    struct start start = {.operation = "stats",
                          .user = "0",
                          .window = 16 * KIB,
                          .interval_ms = OR_DEFAULT(options.interval_ms, 1000)};
    if (check_range("an interval", start.interval_ms, 10, MAX_DURATION_MS, " ms", err) < 0) return -1;
    return records_start(sandbox, &start,
                         (struct job_setup){.on_done = options.on_done, .data = options.data},
                         (struct record_callbacks){.on_stats = options.on_stats}, job, err);
}

int kiln_stats_watch(kiln_sandbox *sandbox, const struct kiln_stats_options *options, kiln_job **job,
                     kiln_error *err) {
    struct error fault;
    return watch_stats(sandbox, options, job, &fault) < 0 ? error_export(&fault, err) : 0;
}

static int watch_trace(kiln_sandbox *sandbox, const struct kiln_trace_options *given, kiln_job **job,
                       struct error *err) {
    struct kiln_trace_options options;
    if (options_copy(&options, sizeof options, given, err) < 0) return -1;
    struct start start = {.operation = "trace", .user = "0", .window = COMMAND_WINDOW_BYTES};
    struct job_setup setup = {.on_start = options.on_start, .on_done = options.on_done, .data = options.data};
    return records_start(sandbox, &start, setup, (struct record_callbacks){.on_trace = options.on_trace}, job,
                         err);
}

int kiln_trace_watch(kiln_sandbox *sandbox, const struct kiln_trace_options *options, kiln_job **job,
                     kiln_error *err) {
    struct error fault;
    return watch_trace(sandbox, options, job, &fault) < 0 ? error_export(&fault, err) : 0;
}
