/* A process: a tenant's command or terminal, which any number of clients may read and feed, or none.
 *
 * Its output goes at the pace of its quickest reader, and a reader that falls far behind that is cut off.
 * With no reader it runs freely. Its transcript gets all of it either way. */
#pragma once

#include "host/service/gate.h"
#include "host/service/leases.h"

#define PROCESS_KINDS "command,terminal" /* of their audit events */

struct process;
struct reader;

/* After on_end or on_cut the reader has left. */
struct reader_events {
    void (*on_start)(struct reader *reader, const struct process *process);
    void (*on_output)(struct reader *reader, enum kiln_output from, uint64_t offset, struct bytes bytes);
    void (*on_warning)(struct reader *reader, const char *message);
    void (*on_end)(struct reader *reader, const struct process *process, const struct kiln_result *result);
    void (*on_cut)(struct reader *reader, const struct error *cause); /* the process may live on */
    size_t (*backlog)(const struct reader *reader);
    void (*on_refusal)(struct reader *reader, const char *message); /* of a connection; may be NULL */
};

struct reader {
    const struct reader_events *events;
    bool holds_output; /* nobody gets any meanwhile */
    struct process *process;
    struct list in_process;
};

struct writer {
    /* There is room again after a short write, or `process` has become NULL. */
    void (*on_room)(struct writer *writer);
    struct process *process;
    struct list in_process, waiting;
};

struct process {
    struct tenant *tenant;
    struct list in_tenant;
    kiln_job *job;
    /* Its label, which travels with the job: {argv, env, user, workdir, tag, terminal, input, started,
     * soft_timeout_ms, timeout_ms}. */
    json_t *label;
    bool is_terminal, takes_input, has_started, is_overdue;
    struct transcript *transcript;
    struct hearing hearing;
    struct leases *leases;
    struct list readers, writers, waiting_writers;
};

struct process_order {
    struct kiln_job_options job; /* but for its words and callbacks */
    json_t *argv, *env;          /* an array of strings; an object of them, or NULL */
    const char *tag, *actor;
    struct leases *leases; /* are taken over, whatever comes of it; may be NULL */
};

/* Gives commands the tenant's variables and soft timeout. `reader` joins it. */
int process_start(struct tenant *tenant, const struct process_order *order, struct reader *reader,
                  struct error *err);
/* Adopts the jobs that came with a tenant's VM. `has_past` if it has run before under this id. */
void processes_inherit(struct tenant *tenant, bool has_past);
void processes_cut_readers(struct tenant *tenant, const struct error *cause);
void processes_tell_refusals(struct tenant *tenant);

const char *process_text(const struct process *process, const char *member);

/* on_start follows, at once if it has started. */
int process_add_reader(struct process *process, struct reader *reader, struct error *err);
/* Does nothing if it has left. */
void reader_leave(struct reader *reader);
/* Call this when its backlog has shrunk, or it holds the output no longer. */
void reader_go_on(struct reader *reader);

/* Fails unless the process takes input. */
int writer_join(struct writer *writer, struct process *process, struct error *err);
/* Returns how much was taken. Writers take turns, and a turn lasts until a write is taken whole. */
size_t writer_write(struct writer *writer, struct bytes bytes);
void writer_leave(struct writer *writer);
void process_close_input(struct process *process);
