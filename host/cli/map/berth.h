/* A place for one sandbox at a time, and for the one item that runs in it.
 *
 * An attempt is a row of steps. A step is called until it returns false, with `round` counting the calls.
 * When it returns true it has started something, whose callback calls berth_go_on. */
#pragma once

#include "host/cli/map/item.h"
#include "host/cli/map/venue.h"
#include "host/cli/outfit.h"
#include "host/cli/run_log.h"
#include "protocol/base/cleanup.h"

typedef int item_chore(struct item *item, struct error *err);

/* What all berths share. */
struct site {
    const struct task *task;
    const struct venue *venue;
    struct permit permit;
    struct error failure; /* after which no item can run; its code is 0 if there is none */

    /* Zero with a server, which keeps the log itself. */
    kiln_broker *broker;
    struct logbook logbook;
};

struct berth {
    struct site *site;
    struct item *item; /* NULL while it is idle */
    size_t step, round;
    bool is_abandoned;  /* the map has stopped before the item was done */
    struct bytes input; /* of the job under way */
    size_t fed_bytes;
    struct run_log log;
    struct outfit outfit;  /* of its sandbox */
    uint64_t refusal_mark; /* as it was when the item began */
    struct cell_log *cell_log;
    const struct planned_copy *copy; /* the one under way */
    void *file;                      /* the same among the item's `files`, as an iterator */
    uv_work_t aside;
    item_chore *chore;
    struct alarm *pause;

    /* All zero when there is no sandbox. */
    struct stay {
        void *sandbox; /* the venue's own kind, until it has ended */
        char *kind;
        uint64_t memory_bytes;
        uint64_t item_count; /* that have run in it */
        bool is_spent;       /* no further item may */
        bool is_awaited;     /* a step goes on at its end */
        uint64_t overdue_ms; /* when it counts as kept out for want of room; 0 once it is ready */
        char context[64];    /* that the function is in; empty for the default one */
        struct kiln_result last_result;
    } stay;
};

/* ---- attempt.c ---- */

/* Takes the item over, and hands it to the results once it has had its attempts. */
void berth_run(struct berth *berth, struct item *item);
void berth_go_on(struct berth *berth);
/* Has the item go back to the first step, for another sandbox. This is no new attempt. */
void berth_start_over(struct berth *berth);
/* Ends its sandbox. An item whose result is not complete is dropped. */
void berth_stop(struct berth *berth);

/* Starts a chore that blocks on libuv's pool, and returns true. Its failure is the item's. */
bool berth_do_aside(struct berth *berth, item_chore *chore);
/* Records how the task itself ended. */
void berth_take_result(struct berth *berth, const struct kiln_result *result);
/* Fails the item for a call that the venue has refused, and returns false. */
bool berth_refuse(struct berth *berth, const kiln_error *cause);
/* For a step that is not the task: 0 if the item has no timeout, and otherwise that and the grace. */
uint64_t berth_limit_ms(const struct berth *berth);

/* ---- stay.c ---- */

/* Whether its sandbox can take that item next. */
bool stay_suits(const struct berth *berth, const struct item *item);
void stay_end(struct berth *berth);
/* For the venue, once the sandbox is gone: first why, if it knows, and then that it is. */
void stay_note_loss(struct berth *berth, const struct kiln_sandbox_end *end);
void stay_note_end(struct berth *berth);
berth_step stay_vacate, stay_begin, stay_outfit, stay_start_trace, stay_finish_trace, stay_leave;

/* ---- copies.c ---- */

berth_step copies_clear, copies_put_common, copies_probe, copies_put_own, copies_write_files, copies_get,
    copies_sweep;

/* ---- command.c and function.c ---- */

berth_step command_run_item, function_open_context, function_load, function_call, function_check_value;
