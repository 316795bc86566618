/* A sandbox that a berth has from a server, and the stints of work in it: one command, cell or file
 * operation at a time. */
#pragma once

#include "host/cli/map/berth.h"
#include "host/cli/map/dealing.h"

/* How long a sandbox may be out of reach before it counts as lost. */
#define RENTAL_PATIENCE_MS 15000

struct rental {
    struct berth *berth;
    enum { RENTAL_WANTED, RENTAL_READY, RENTAL_ENDING } state;
    char id[64], origin[16];
    uint64_t disk_bytes;
    struct dealing dealing; /* makes it, then renews it, and at last kills it */
    struct alarm *renewal, *lifetime;
    struct error loss; /* why it is of no more use; its code is 0 until then */
    struct stint *stint;
};

/* How a stint ended, which holds for as long as the call. */
typedef void stint_ending(struct stint *stint, const struct kiln_result *result);

struct stint_kind {
    size_t size; /* of a struct that begins with the stint */
    struct dealing_events events;
    void (*on_deadline)(struct stint *stint);
    stint_ending *on_done; /* frees what the kind has added, and tells the step */
};

struct stint {
    struct dealing dealing;
    const struct stint_kind *kind;
    struct rental *rental;
    struct dealing aside; /* a second request, beside the first or after it */
    uint64_t began_ms;
    bool is_busy; /* libuv's pool has work of its own, so its end must wait */
    bool is_over;

    /* Private. */
    struct alarm *alarm;
    struct kiln_result result;
    kiln_error error;
};

/* ---- rental.c ---- */

/* Cuts the stint short, and refuses later ones. The first reason counts. */
void rental_lose(struct rental *rental, enum kiln_reason reason, const struct error *err);
/* For when a stint has told its step, which may have ended the rental meanwhile. */
void rental_note_leaving(struct rental *rental);

/* ---- stint.c ---- */

/* Returns it zeroed, but for what it has as a stint. Fill in its dealing's request, and start it. */
void *stint_open(struct berth *berth, const struct stint_kind *kind, kiln_error *cause);
/* For E2B's routes, which have the sandbox in headers. */
void stint_address(struct stint *stint, const char *port);
/* The kind's on_done follows once, and never at once. */
void stint_start(struct stint *stint);
/* In place of an earlier one; 0 for none. */
void stint_set_deadline(struct stint *stint, uint64_t after_ms);
/* For its dealing's events: drops the deadline, as time in which the server turns it away is not its own. */
void stint_on_pause(struct dealing *dealing);

/* These end it, unless it is over. `err` may be NULL for the first. */
void stint_finish(struct stint *stint, struct kiln_result result, const struct error *err);
void stint_fail(struct stint *stint, enum kiln_reason reason, const struct error *err);
/* For a request that has ended short of its goal: finds out whether that is the sandbox's loss. */
void stint_blame(struct stint *stint);
/* Clears `is_busy`, and returns whether the stint goes on. */
bool stint_come_back(struct stint *stint);

/* Fills in the cause, and returns -1. */
int stint_refuse(kiln_error *cause, const struct error *err);

/* ---- stint_command.c, stint_file.c and stint_cell.c: as in struct venue ---- */

int stint_command(struct berth *berth, const struct kiln_job_options *options, kiln_error *cause);
int stint_file(struct berth *berth, enum file_deed deed, const struct kiln_file_options *options,
               kiln_error *cause);
int stint_context(struct berth *berth, const struct kiln_context_options *options, kiln_error *cause);
int stint_cell(struct berth *berth, const struct kiln_cell_options *options, const char *logged,
               kiln_error *cause);
