/* A chore: one call of a tool, from its request to its reply. Its venue is what carries the messages, finds
 * it a sandbox, and keeps the audit log. */
#pragma once

#include "host/api/mcp/rpc.h"
#include "host/loop/handles.h"
#include <kiln.h>

#define TICK_MS 5000

/* What every venue has to tell a model at times. The first takes the cause. */
#define LOST_WORDS "the sandbox is gone, with its files and variables: %s"
#define FRESH_WORDS \
    "the earlier sandbox has ended, and its files and variables are gone. This call ran in a new one"
#define NO_SANDBOX_WORDS \
    "no sandbox could be started, so nothing was done. Call again, and tell the user if that fails too"

struct chore;

struct venue {
    /* As the library's calls do, these set the chore's `cell` or `job`. They add the venue's own terms. */
    int (*run_cell)(struct chore *chore, const struct kiln_cell_options *options, struct error *err);
    int (*run_command)(struct chore *chore, const struct kiln_job_options *options, struct error *err);
    /* Writes a file's event to the audit log, and takes the detail. */
    void (*log_file)(struct chore *chore, const char *path, json_t *detail);
    /* Whether work has ended only because the sandbox has. If so, it has told the answer. */
    bool (*explains)(struct chore *chore, const struct kiln_result *result);

    void (*on_tick)(struct chore *chore); /* it is taking a while */
    void (*on_done)(struct chore *chore); /* runs once, perhaps before the call that led to it returns */
};

struct chore {
    const struct venue *venue;
    const struct tool *tool;
    struct rpc rpc;
    json_t *arguments;
    struct answer answer;
    uint64_t ticks;
    struct alarm *ticker;
    bool is_cancelled;

    kiln_sandbox *sandbox;
    uint64_t soft_timeout_ms;
    kiln_job *job; /* what it is waiting for, if anything */
    kiln_cell *cell;

    /* The file tools'. */
    struct buffer bytes;
    uint64_t size_bytes; /* 0 if that is not known */
    char *path;          /* absolute */
    bool has_enough;     /* so that the job was cancelled */
};

/* Takes the rpc, which calls that tool. Returns whether the chore is to be started; if not, finish it. */
bool chore_open(struct chore *chore, uv_loop_t *loop, const struct venue *venue, struct rpc *rpc,
                const struct offer *offer);
/* The sandbox must be ready. */
void chore_start(struct chore *chore, kiln_sandbox *sandbox, uint64_t soft_timeout_ms);
/* Stops what it is running. One that has not started will run nothing. */
void chore_cancel(struct chore *chore);
void chore_finish(struct chore *chore);
void chore_fail(struct chore *chore, const struct error *failure);
void chore_free(struct chore *chore);

/* The notification for a tick, or NULL if the client wants none. */
json_t *chore_progress(const struct chore *chore);
/* How long its work may take. */
uint64_t chore_timeout_ms(const struct chore *chore);
/* An argument; NULL or 0 if it was left out and has no default. */
const char *chore_text(const struct chore *chore, const char *name);
double chore_number(const struct chore *chore, const char *name);
