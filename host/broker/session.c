#include "host/broker/session.h"

#include "host/broker/job.h"
#include "protocol/base/cleanup.h"
#include <signal.h>

/* These numbers are stored. */
enum { ENTRY_UNKNOWN, ENTRY_LINK, ENTRY_COMMAND, ENTRY_UNWANTED, ENTRY_COUNT };

struct saved_link {
    struct bytes secret, next_secret;
    uint64_t session;
};

struct saved_command {
    uint64_t pid, window, signals;
    bool is_terminal, is_runner;
    uint64_t wall_ms, soft_timeout_ms, soft_signal, timeout_ms, max_output_bytes, delivered_bytes;
    bool soft_timeout;
    uint64_t input_offset, stdout_offset, stderr_offset;
    struct bytes input; /* what the guest has not credited */
    bool is_input_closed;
    const char *label;
    bool is_recovered, lacks_marks;
    /* Of a held one, in place of wall_ms: on the monotonic clock, which processes share. */
    uint64_t started_ms;
    uint64_t cut_for; /* an enum kiln_reason, if it was aborted and its end is not confirmed */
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
    [ENTRY_LINK] = FIELDS(
        FIELD(struct saved_link, secret), FIELD(struct saved_link, next_secret), FIELD(struct saved_link, session)),
    [ENTRY_COMMAND] = FIELDS(
        OF_COMMAND(pid), OF_COMMAND(window), OF_COMMAND(signals), OF_COMMAND(is_terminal), OF_COMMAND(wall_ms),
        OF_COMMAND(soft_timeout_ms), OF_COMMAND(soft_signal), OF_COMMAND(timeout_ms), OF_COMMAND(max_output_bytes),
        OF_COMMAND(delivered_bytes), OF_COMMAND(soft_timeout), OF_COMMAND(input_offset), OF_COMMAND(stdout_offset),
        OF_COMMAND(stderr_offset), OF_COMMAND(input), OF_COMMAND(is_input_closed), OF_COMMAND(label),
        OF_COMMAND(is_recovered), OF_COMMAND(lacks_marks), OF_COMMAND(started_ms), OF_COMMAND(cut_for),
        OF_COMMAND(is_runner)),
};
/* clang-format on */

static const struct vocabulary vocabulary = {fields, ENTRY_COUNT, sizeof(struct entry)};

static uint64_t consumed(const struct receiver *output) {
    return output->received - output->ring.len;
}

static struct saved_command terms_of(const kiln_job *job) {
    const struct job_setup *setup = &job->setup;
    return (struct saved_command){
        .pid = (uint64_t)job->pid,
        .window = job->input.ring.capacity,
        .is_terminal = job->is_terminal,
        .is_runner = job->is_runner,
        .soft_timeout_ms = job->has_exited ? 0 : setup->soft_timeout_ms,
        .soft_signal = setup->soft_signal,
        .timeout_ms = job->has_exited ? 0 : setup->timeout_ms,
        .max_output_bytes = setup->max_output_bytes,
        .soft_timeout = job->result.soft_timeout,
        .is_input_closed = job->input.closed,
        .label = job->label,
        .cut_for = job->is_aborted ? job->result.reason : job->cut_for,
    };
}

/* A transfer or a watch has its other half in this process, and means nothing to another. */
static int write_job(const kiln_job *job, const struct saved_command *command, struct buffer *out,
                     struct error *err) {
    struct entry entry = {job->is_command && !job_is_unwanted(job) ? ENTRY_COMMAND : ENTRY_UNWANTED, job->id,
                          .command = *command};
    return frame_write(out, &vocabulary, &entry, err);
}

static int write_saved_job(const kiln_job *job, struct buffer *out, struct error *err) {
    AUTO(buffer_free) struct buffer input = {0};
    for (struct bytes run; job->is_command && (run = ring_peek(&job->input.ring, input.len)).len;)
        if (buffer_append(&input, run.data, run.len) < 0) return error_no_memory(err);
    struct saved_command command = terms_of(job);
    command.signals = job->signals_before + job->signals_queued;
    command.wall_ms = job_elapsed_ms(job);
    command.delivered_bytes = job->delivered_bytes;
    command.input_offset = job->input.start;
    command.stdout_offset = consumed(&job->outputs[0]);
    command.stderr_offset = consumed(&job->outputs[1]);
    command.input = buffer_bytes(&input);
    command.is_recovered = job->is_recovered;
    command.lacks_marks = job->lacks_marks;
    return write_job(job, &command, out, err);
}

int session_write(kiln_sandbox *sandbox, struct buffer *out, struct error *err) {
    struct saved_link link = {{sandbox->link.secret, SECRET_BYTES}, .session = sandbox->link.session};
    if (frame_write(out, &vocabulary, &(struct entry){ENTRY_LINK, .link = link}, err) < 0) return -1;
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox) {
        /* A job that is not named is released, as one whose release was lost. */
        if (job->presence == JOB_UNSENT || job->presence == JOB_ABSENT || (job->is_done && !job->is_aborted))
            continue;
        if (write_saved_job(job, out, err) < 0) return -1;
    }
    return 0;
}

int session_write_held_link(const struct link *link, struct buffer *out, struct error *err) {
    struct saved_link held = {{link->secret, SECRET_BYTES},
                              {link->next_secret, link->has_next_secret ? SECRET_BYTES : 0},
                              link->session};
    return frame_write(out, &vocabulary, &(struct entry){ENTRY_LINK, .link = held}, err);
}

int session_write_held_job(const kiln_job *job, struct buffer *out, struct error *err) {
    struct saved_command command = terms_of(job);
    command.is_recovered = command.lacks_marks = true;
    command.started_ms = fresh_now_ms(job->sandbox->broker->loop) - job_elapsed_ms(job);
    return write_job(job, &command, out, err);
}

/* A start from before a pause can lie before the clock's own, and has then wrapped. */
static uint64_t ms_since(const kiln_sandbox *sandbox, uint64_t then_ms) {
    return (uint64_t)MAX((int64_t)(fresh_now_ms(sandbox->broker->loop) - then_ms), 0);
}

static int inherit_command(kiln_job *job, const struct saved_command *command, struct error *err) {
    job->is_command = job->is_unclaimed = job->is_detached = true;
    job->is_terminal = command->is_terminal;
    job->is_runner = command->is_runner;
    job->pid = (int)command->pid;
    job->signals_queued = job->signals_sent = command->signals;
    job->setup.soft_timeout_ms = command->soft_timeout_ms;
    job->setup.soft_signal = command->soft_signal;
    job->setup.timeout_ms = command->timeout_ms;
    job->setup.max_output_bytes = command->max_output_bytes;
    job->delivered_bytes = command->delivered_bytes;
    job->is_recovered = command->is_recovered;
    job->lacks_marks = command->lacks_marks;
    job->result.wall_ms =
        command->started_ms ? ms_since(job->sandbox, command->started_ms) : command->wall_ms;
    job->result.soft_timeout = command->soft_timeout;
    for (int i = 0; i < 2; i++) {
        struct receiver *output = &job->outputs[i];
        output->received = output->credited = i ? command->stderr_offset : command->stdout_offset;
        output->allows_gaps = job->is_paused[i] = true;
    }
    job->input.start = job->input.sent = job->input.credited = command->input_offset;
    job->input.closed = command->is_input_closed;
    job->cut_for = (enum kiln_reason)MIN(command->cut_for, KILN_FAILED);
    if (job->cut_for != KILN_EXITED) job_queue_signal(job, SIGKILL, TARGET_TREE, err);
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
    if (entry->type == ENTRY_LINK && entry->link.next_secret.len == SECRET_BYTES) {
        memcpy(sandbox->link.next_secret, entry->link.next_secret.data, SECRET_BYTES);
        sandbox->link.has_next_secret = true;
    }
    if (sandbox->is_ready || (entry->type != ENTRY_COMMAND && entry->type != ENTRY_UNWANTED)) return 0;

    bool is_wanted = entry->type == ENTRY_COMMAND;
    kiln_job *job =
        job_inherit(sandbox, entry->stream, is_wanted ? MIN(entry->command.window, WINDOW_MAX_BYTES) : 0);
    if (!job) return error_no_memory(err);
    job->held_state = sandbox->kept.vm.is_adopted;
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
