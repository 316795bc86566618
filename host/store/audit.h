/* The audit log: who did what and when, how it ended, and what it printed. */
#pragma once

#include "host/store/clerk.h"
#include "protocol/base/buffer.h"
#include <kiln.h>

/* Text may be any bytes; what is not UTF-8 is stored escaped. */
struct audit_event {
    const char *kind;          /* sandbox, command, terminal, file, snapshot, key, process, change... */
    const char *owner, *actor; /* whose it is; and the key's name, "token", or the local user */
    const char *sandbox;       /* may be NULL */
    uint64_t job;              /* in that sandbox, or 0 */
    const char *text;          /* one line for people, such as the command */
    json_t *detail;            /* an object, which is taken over; may be NULL */
    bool is_open; /* audit_end will follow. A sandbox has one such event for each job, and for 0. */
    bool is_guests_word;
};

/* Does nothing for an open event that is there already. */
void audit_record(struct clerk *clerk, const struct audit_event *event);
/* Adds the members of `detail` to the open event of that sandbox and job, and gives it its end and duration.
 * Ending job 0 ends all that are still open in the sandbox, with {"result": null}. */
void audit_end(struct clerk *clerk, const char *sandbox, uint64_t job, json_t *detail);

#define CONNECTION_KIND "connection"

/* For all that on_connection reports. Of `who`, this uses the owner, the actor and the sandbox. */
void audit_connection(struct clerk *clerk, struct audit_event who, const struct kiln_connection *connection);

/* Masks the value in all of that sandbox's events and output, from now until its job 0 is ended. By sandbox,
 * so that no owner can test for another's secret, or blot out another's log. */
void audit_mask(struct clerk *clerk, const char *sandbox, const char *value);
/* The same for one that the guest holds, of which a mere start is masked too. */
void audit_mask_lent(struct clerk *clerk, const char *sandbox, const char *value);

/* ---- Output ---- */

/* Gathers a job's output for its event, and has it written within a moment. Never holds the job back: past
 * the cap the middle gives way. */
struct transcript;

/* Returns NULL when out of memory, which the other calls allow. */
struct transcript *transcript_open(struct clerk *clerk, const char *sandbox, uint64_t job);
/* `offset` counts that output's bytes. Bytes that have been stored already, by any process, are skipped. */
void transcript_add(struct transcript *transcript, enum kiln_output from, uint64_t offset,
                    struct bytes bytes);
/* Orders what has been gathered to be written now. */
void transcript_flush(struct transcript *transcript);
/* Flushes and frees it. */
void transcript_close(struct transcript *transcript);

/* For a source that keeps output until it is safe, that is: committed, sure to give way, or lost to a
 * database that fails or has been stuck for 15 s. on_safer runs when a write has ended. */
void transcript_watch(struct transcript *transcript, void (*on_safer)(void *data), void *data);
/* The offset before which all of that output is safe. */
uint64_t transcript_safe_offset(const struct transcript *transcript, enum kiln_output output);
/* How much of each output such a source must be able to keep, if a flood is not to wait for the disk. */
uint64_t transcript_unsafe_bytes(const struct clerk *clerk);
/* Closes it, and calls back once it and all earlier orders are safe; when out of memory, at once. */
void transcript_close_then(struct transcript *transcript, void (*on_safe)(void *data), void *data);

struct piece_of_output {
    enum kiln_output from;
    uint64_t offset;
    struct bytes bytes;
};

typedef void transcript_done(void *data, const struct piece_of_output *pieces, size_t count,
                             const struct error *failure);

/* Gives the last `most_bytes` of what earlier orders have stored, in the order in which it was printed. */
void transcript_read(struct clerk *clerk, const char *sandbox, uint64_t job, uint64_t most_bytes,
                     transcript_done *done, void *data);

/* ---- Searching ---- */

/* Zero and NULL match all. */
struct audit_query {
    const char *owner, *sandbox;
    const char *kinds; /* with commas between them */
    const char *words; /* each found in the text, the detail or the output, in any case */
    uint64_t job;
    int64_t since_ms, until_ms; /* since 1970 */
    uint64_t before_id;         /* for the next page */
    uint64_t limit;             /* the latest this many; at most AUDIT_PAGE, which is the default */
    bool with_output;
};

#define AUDIT_PAGE 1000

/* Sees all earlier orders, unless they wait for a locked or full database, and holds up no later one. One by
 * sandbox and without words waits for no other kind of search. The result is an array, oldest first, of
 * {id, time, kind, owner, actor, sandbox, job, text, guests_word, ended, duration_ms, detail}, with null for
 * what is not known, and `stdout`, `stderr` and `omitted_bytes` if asked for. A page ends early once it holds
 * 16 MiB, so only an empty one is the last. */
void audit_search(struct clerk *clerk, const struct audit_query *query, clerk_done *done, void *data);
