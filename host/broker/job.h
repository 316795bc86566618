/* The host's side of a job.
 *
 * For the caller it ends in one of two ways. Either the guest's exit arrives and the output before it has
 * been delivered; or the host aborts it: at the hard timeout, at the output limit, on a cancel, on a local
 * failure or with the VM. The object then lingers until the guest has been told, and has confirmed a kill.
 *
 * For a caller who confirms, the guest is told only once the end is confirmed, since it then forgets the job.
 *
 * A job sends by being asked for its next message, so a new link needs only its marks wound back. */
#pragma once

#include "host/broker/sandbox.h"
#include "protocol/lane.h"

#define COMMAND_WINDOW_BYTES (256 * KIB)
#define BULK_WINDOW_BYTES (2 * MIB)
#define MAX_QUEUED_SIGNALS 16
#define MAX_LABEL_BYTES (64 * KIB)

/* What the caller gets out of a job, and how. */
struct job_kind {
    /* Passes received bytes on. Returns whether it has nothing left to pass on and nothing under way. */
    bool (*advance)(kiln_job *job);
    void (*free)(kiln_job *job); /* may be NULL */
    bool feeds_itself;           /* kiln_job_write is not for it */
};

extern const struct job_kind stream_kind;

struct job_setup {
    const struct job_kind *kind;
    void *state; /* the kind's own */
    uint64_t id; /* one that was kept for it; 0 for the sandbox's next */
    /* The capabilities, without which a guest would skip a part of the job unsaid, or not say what to do. */
    bool needs_describe, needs_lease, needs_trust, needs_mount;
    bool is_confirmed_by_caller;
    uint64_t soft_timeout_ms, soft_signal, timeout_ms, max_output_bytes;
    kiln_job_cb on_start, on_writable, on_soft_timeout;
    kiln_output_cb on_output;
    kiln_done_cb on_done;
    void *data;
    const char *label; /* read only by job_create; may be NULL */
};

/* Bytes that the guest has dropped, between two that wait in a ring. */
struct hole {
    size_t after_bytes; /* 0 if there is no hole */
    uint64_t len;
};

/* What the guest knows of the job. */
enum presence { JOB_UNSENT, JOB_PRESENT, JOB_KILL_SENT, JOB_ABSENT };

struct kiln_job {
    kiln_sandbox *sandbox;
    uint64_t id;
    struct list in_sandbox, due, sending;
    struct job_setup setup;
    char *label; /* NULL if it is empty */
    bool is_command, is_terminal;
    bool is_own;       /* the broker's, which runs before the sandbox is ready */
    bool is_runner;    /* of a context, and so not the caller's to adopt */
    bool is_unclaimed; /* inherited, and not adopted yet */

    /* Of a command that a keeper held. Its output begins wherever the guest's does, and until it has its
     * marks from the guest, its input and its signals wait. */
    bool is_recovered, lacks_marks;
    bool is_overdue;          /* its timeout passed while it had no broker */
    enum kiln_reason cut_for; /* why an earlier broker aborted it; KILN_EXITED if none did */
    uint64_t held_state;      /* what the keeper has been told of it; 0 for nothing */

    /* Towards the guest. */
    enum presence presence;
    struct buffer start_frame; /* kept until the guest has been heard from */
    struct sender input;
    struct signal signals[MAX_QUEUED_SIGNALS]; /* the latest, by sequence number */
    uint64_t signals_queued, signals_sent;
    uint64_t signals_before; /* from earlier brokers */
    struct window_size size;
    bool is_detached, told_detached, owes_attach, owes_resize, owes_usage_request;

    /* Towards the caller. */
    struct receiver outputs[2];
    struct hole holes[2];
    bool is_paused[2];
    uint64_t delivered_bytes;
    int pid;
    bool owes_on_start, owes_on_soft_timeout, wants_on_writable;

    /* Its time, and its end. */
    struct alarm *alarm;
    uint64_t started_ms;
    bool is_timed, has_asked_usage;
    bool has_exited, is_aborted, discards_output, is_done;
    bool is_end_unconfirmed; /* from the start, for a caller who confirms */
    struct kiln_result result;
    struct error error;
};

/* job.c: its life. */
uint64_t job_next_id(const kiln_sandbox *sandbox);
int job_create(kiln_sandbox *sandbox, const struct start *start, const struct job_setup *setup,
               kiln_job **out, struct error *err);
/* One that the guest has already, from before it was saved. NULL when out of memory. */
kiln_job *job_inherit(kiln_sandbox *sandbox, uint64_t id, size_t window);
/* Whether the guest may be told of it now. */
bool job_may_start(const kiln_job *job);
void job_wake(kiln_job *job);
/* Does all that is due, the caller's callbacks included. May free the job. */
void job_serve(kiln_job *job);
/* The first reason counts. `err` may be NULL. */
void job_abort(kiln_job *job, enum kiln_reason reason, const struct error *err);
int job_queue_signal(kiln_job *job, uint64_t number, enum target target, struct error *err);
/* Returns -1 when out of memory. */
int job_set_label(kiln_job *job, const char *label);
void job_expect_confirmations(kiln_job *job);
/* Attaches to an inherited one, as kiln_job_adopt does. */
void job_claim(kiln_job *job, const struct kiln_job_options *options);

/* commands.c: as kiln_job_start, with the `id` of a job_setup. */
int job_start_command(kiln_sandbox *sandbox, const struct kiln_job_options *given, uint64_t id,
                      kiln_job **job, struct error *err);

static inline bool job_has_ended(const kiln_job *job) {
    return job->has_exited || job->is_aborted;
}

/* An aborted job that an adopter would have no use for. */
static inline bool job_is_unwanted(const kiln_job *job) {
    return job->is_aborted && !job->is_end_unconfirmed;
}

/* A reader that never comes back must not keep a sandbox from ending. */
static inline bool job_is_paused(const kiln_job *job, int output) {
    return job->is_paused[output] && !(job->has_exited && job->sandbox->is_ending);
}

/* job_clock.c: its deadlines. A clock goes on from where it was stopped, and starts only when the job may
 * run. */
uint64_t job_elapsed_ms(const kiln_job *job);
void job_start_clock(kiln_job *job);
void job_stop_clock(kiln_job *job);
void job_on_alarm(void *data);
void job_time_out(kiln_job *job);
/* Once it has ended and the guest may be told, limits how long the guest may take. */
void job_await_guest(kiln_job *job);
/* For a recovered job, once the guest has said how long it ran, or 0 if it still does. */
void job_catch_up(kiln_job *job, uint64_t run_ms);

/* job_messages.c: its talk with the guest. */
int job_receive(kiln_job *job, const struct message *message, struct error *err);
/* Queues the job's next message. Returns 1, or 0 if it has none. */
int job_send_next(kiln_job *job, struct wire *wire, struct error *err);
int job_relink(kiln_job *job, bool guest_has_it, struct error *err);

/* result.c: how it ended, in the caller's terms. */
void result_set_usage(struct kiln_result *result, const struct usage *usage);
void result_from_exit(struct kiln_result *result, struct error *error, const struct exit *exit);
void result_from_abort(struct kiln_result *result, enum kiln_reason reason);
