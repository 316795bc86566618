#include "host/broker/session.h"

#include "host/broker/job.h"
#include "protocol/base/cleanup.h"

/* These numbers are stored. */
enum { ENTRY_UNKNOWN, ENTRY_LINK, ENTRY_COMMAND, ENTRY_UNWANTED, ENTRY_COUNT };

struct saved_link {
    struct bytes secret;
    uint64_t session;
};

struct saved_command {
    uint64_t pid, window, signals;
    bool is_terminal;
    uint64_t wall_ms, soft_timeout_ms, soft_signal, timeout_ms, max_output_bytes, delivered_bytes;
    bool soft_timeout;
    uint64_t input_offset, stdout_offset, stderr_offset;
    struct bytes input; /* what the guest has not credited */
    bool is_input_closed;
    const char *label;
};

struct entry {
    FRAME_HEAD;
    union {
        struct saved_link link;
        struct saved_command command;
    };
};

/* clang-format off */
#define OF_COMMAND(member) FIELD(struct saved_command, member)
static const struct field *const fields[ENTRY_COUNT] = {
    [ENTRY_LINK] = FIELDS(FIELD(struct saved_link, secret), FIELD(struct saved_link, session)),
    [ENTRY_COMMAND] = FIELDS(
        OF_COMMAND(pid), OF_COMMAND(window), OF_COMMAND(signals), OF_COMMAND(is_terminal), OF_COMMAND(wall_ms),
        OF_COMMAND(soft_timeout_ms), OF_COMMAND(soft_signal), OF_COMMAND(timeout_ms), OF_COMMAND(max_output_bytes),
        OF_COMMAND(delivered_bytes), OF_COMMAND(soft_timeout), OF_COMMAND(input_offset), OF_COMMAND(stdout_offset),
        OF_COMMAND(stderr_offset), OF_COMMAND(input), OF_COMMAND(is_input_closed), OF_COMMAND(label)),
};
/* clang-format on */

static const struct vocabulary vocabulary = {fields, ENTRY_COUNT, sizeof(struct entry)};

static uint64_t consumed(const struct receiver *output) {
    return output->received - output->ring.len;
}

static int write_command(const kiln_job *job, struct buffer *out, struct error *err) {
    const struct job_setup *setup = &job->setup;
    AUTO(buffer_free) struct buffer input = {0};
    for (struct bytes run; (run = ring_peek(&job->input.ring, input.len)).len;)
        if (buffer_append(&input, run.data, run.len) < 0) return error_no_memory(err);
    struct saved_command command = {
        .pid = (uint64_t)job->pid,
        .window = job->input.ring.capacity,
        .signals = job->signals_queued,
        .is_terminal = job->is_terminal,
        .wall_ms = job_elapsed_ms(job),
        .soft_timeout_ms = job->has_exited ? 0 : setup->soft_timeout_ms,
        .soft_signal = setup->soft_signal,
        .timeout_ms = job->has_exited ? 0 : setup->timeout_ms,
        .max_output_bytes = setup->max_output_bytes,
        .delivered_bytes = job->delivered_bytes,
        .soft_timeout = job->result.soft_timeout,
        .input_offset = job->input.start,
        .stdout_offset = consumed(&job->outputs[0]),
        .stderr_offset = consumed(&job->outputs[1]),
        .input = buffer_bytes(&input),
        .is_input_closed = job->input.closed,
        .label = job->label,
    };
    return frame_write(out, &vocabulary, &(struct entry){ENTRY_COMMAND, job->id, .command = command}, err);
}

int session_write(kiln_sandbox *sandbox, struct buffer *out, struct error *err) {
    struct saved_link link = {{sandbox->link.secret, SECRET_BYTES}, sandbox->link.session};
    if (frame_write(out, &vocabulary, &(struct entry){ENTRY_LINK, .link = link}, err) < 0) return -1;
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox) {
        /* A job that is not named is released, as one whose release was lost. */
        if (job->presence == JOB_UNSENT || job->presence == JOB_ABSENT || (job->is_done && !job->is_aborted))
            continue;
        /* A transfer or a watch has its other half in this process, and means nothing to a copy. */
        if ((job->is_command && !job->is_aborted
                 ? write_command(job, out, err)
                 : frame_write(out, &vocabulary, &(struct entry){.type = ENTRY_UNWANTED, .stream = job->id},
                               err)) < 0)
            return -1;
    }
    return 0;
}

static int inherit_command(kiln_job *job, const struct saved_command *command, struct error *err) {
    job->is_command = job->is_unclaimed = job->is_detached = true;
    job->is_terminal = command->is_terminal;
    job->pid = (int)command->pid;
    job->signals_queued = job->signals_sent = command->signals;
    job->setup.soft_timeout_ms = command->soft_timeout_ms;
    job->setup.soft_signal = command->soft_signal;
    job->setup.timeout_ms = command->timeout_ms;
    job->setup.max_output_bytes = command->max_output_bytes;
    job->delivered_bytes = command->delivered_bytes;
    job->result.wall_ms = command->wall_ms;
    job->result.soft_timeout = command->soft_timeout;
    for (int i = 0; i < 2; i++) {
        struct receiver *output = &job->outputs[i];
        output->received = output->credited = i ? command->stderr_offset : command->stdout_offset;
        output->allows_gaps = job->is_paused[i] = true;
    }
    job->input.start = job->input.sent = job->input.credited = command->input_offset;
    job->input.closed = command->is_input_closed;
    if (job_set_label(job, command->label) < 0) return error_no_memory(err);
    if (command->input.len > job->input.ring.capacity)
        return error_set(err, EBADMSG, "a job has too much input");
    return ring_append(&job->input.ring, command->input.data, command->input.len) < 0 ? error_no_memory(err)
                                                                                      : 0;
}

static int read_entry(kiln_sandbox *sandbox, const struct entry *entry, struct error *err) {
    if (entry->type == ENTRY_LINK && entry->link.secret.len == SECRET_BYTES) {
        memcpy(sandbox->link.secret, entry->link.secret.data, SECRET_BYTES);
        sandbox->link.session = entry->link.session;
    }
    if (sandbox->is_ready || (entry->type != ENTRY_COMMAND && entry->type != ENTRY_UNWANTED)) return 0;

    bool is_wanted = entry->type == ENTRY_COMMAND;
    kiln_job *job =
        job_inherit(sandbox, entry->stream, is_wanted ? MIN(entry->command.window, WINDOW_MAX_BYTES) : 0);
    if (!job) return error_no_memory(err);
    if (!is_wanted) kiln_job_cancel(job);
    return is_wanted ? inherit_command(job, &entry->command, err) : 0;
}

int session_read(kiln_sandbox *sandbox, struct buffer *in, struct error *err) {
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct entry entry;
    int got;
    sandbox->saving.was_held = true;
    while ((got = frame_read(&reader, in, &vocabulary, &entry, err)) > 0)
        if (read_entry(sandbox, &entry, err) < 0) return -1;
    return got;
}
