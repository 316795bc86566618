/* A context: an id, the cells that wait for it, and the runner that has its variables.
 *
 * A runner is an interpreter, and a job like any other, so a copy of a sandbox and an adopter inherit it. Its
 * label is all that they need to make its context again. It answers one request at a time: a greeting first,
 * and then cells.
 *
 * Public calls only leave marks. What follows from them, the caller's callbacks too, is done when the sandbox
 * is next served. */
#pragma once

#include "host/broker/cells/languages.h"
#include "host/broker/cells/splitter.h"
#include "host/broker/job.h"

#define CONTEXT_ID_BYTES 32
#define DEFAULT_CELL_GRACE_MS 10000
#define INTERRUPT_AGAIN_MS 2000 /* a runner ignores one that overtakes the cell */

struct runner {
    struct context *context; /* NULL once it has been given up */
    kiln_job *job;
    bool is_inherited, is_greeted, has_served;
    char last_words[400]; /* on stderr, before the greeting */

    /* The request under way. It is over once both outputs have said so. */
    char request_id[24]; /* empty if there is none */
    uint64_t asked_ms;   /* on the job's clock */
    struct buffer unsent, answer;
    struct splitter outputs[2];
    bool has_answered[2];
};

struct context {
    kiln_sandbox *sandbox;
    struct list in_sandbox;
    char id[CONTEXT_ID_BYTES + 1];
    const struct language *language;
    char *workdir, *user; /* NULL for the image's */
    bool is_due, is_removed, wants_runner;
    char *loss; /* why its variables are gone, until a cell has been told */

    struct runner *runner;
    struct alarm *alarm; /* for the request under way */
    struct list waiting;
    size_t waiting_count;
    kiln_cell *cell; /* whose turn it is */
};

struct kiln_cell {
    struct context *context;
    struct list waiting;
    uint64_t id;
    struct kiln_cell_options options; /* but for their strings, which are in the request */
    struct buffer request;            /* empty for one that only waits for the greeting */
    bool is_own;                      /* the broker's, which runs before the sandbox is ready */

    bool is_paused;
    uint64_t delivered_bytes, stopped_ms, interrupted_ms;
    struct kiln_cell_result result; /* its reason is KILN_EXITED until it is stopped */
    struct error error;
    const char *error_name;
};

/* contexts.c: a sandbox's set of them. */
/* By id if that is given, and else the language's default one. */
struct context *context_find(kiln_sandbox *sandbox, const char *id, const char *language, struct error *err);

/* context.c: its life. */
void context_wake(struct context *context);
/* Does all that is due. Returns false once nothing is left of it but its memory. */
bool context_serve(struct context *context);
void context_on_alarm(void *data);
/* Kills the runner, and cancels the cells. */
void context_clear(struct context *context);
/* Kills the runner and starts another. `why` completes "because". */
void context_replace_runner(struct context *context, const char *why);
/* The runner's news. */
void context_on_answer(struct context *context, struct bytes answer);
void context_on_exit(struct context *context, const struct kiln_result *result);

/* runner.c: talking to it. */
/* With an id of 0 the job gets the sandbox's next. */
int runner_start(struct context *context, uint64_t job_id, struct error *err);
int runner_adopt(struct context *context, kiln_job *job, struct error *err);
/* Takes the request. */
void runner_ask(struct runner *runner, struct buffer *request);
uint64_t runner_waited_ms(const struct runner *runner);
void runner_pause(struct runner *runner, bool is_paused);
/* Its context hears no more of it. */
void runner_kill(struct runner *runner);

/* cell.c: a cell's life. */
/* Queues one that has no request yet. */
kiln_cell *cell_new(struct context *context, const struct kiln_cell_options *options, struct error *err);
void cell_begin(kiln_cell *cell);
void cell_on_alarm(kiln_cell *cell);
void cell_on_part(kiln_cell *cell, enum kiln_output from, const struct part *part);
/* The first reason counts. */
void cell_stop(kiln_cell *cell, enum kiln_reason reason, const char *name, const struct error *err);
/* Calls back, and frees it. `answer` is empty if the runner gave none. */
void cell_finish(kiln_cell *cell, struct bytes answer);
/* The same when its runner has gone, and for the reason `why`. */
void cell_finish_without_runner(kiln_cell *cell, const char *why);

/* displays.c */
void cell_display(kiln_cell *cell, struct bytes fields);
