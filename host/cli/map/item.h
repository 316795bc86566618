/* One line of a map's input, from when it is read until its result is written. One thread has it at a time.
 */
#pragma once

#include "host/cli/map/lines.h"
#include "host/cli/map/task.h"
#include "host/cli/outcome.h"
#include "protocol/base/list.h"
#include <jansson.h>

struct kept_output {
    struct buffer bytes;
    uint64_t omitted_bytes;
};

/* What came of one try. */
struct attempt {
    struct outcome outcome;
    bool has_run; /* the task itself was started */
    char sandbox[64];
    uint64_t job;
    struct kept_output out, err;
    char *value;       /* a function's, as JSON */
    json_t *exception; /* or why it gave none */
};

struct item {
    struct list in_queue;
    uint64_t line, digest;
    uint64_t place;      /* among the items, from 0 */
    struct buffer input; /* its JSON and a newline; empty if the line had none */

    struct settings settings;    /* the command line's, with the line's over them */
    struct copy_plan puts, gets; /* only the line's own puts, but all gets */
    json_t *files;               /* the line's: texts, by their paths in the guest */
    json_t *words;               /* holds what `settings` borrows */
    char *folder;                /* of its artifacts; NULL if it gets none */

    uint64_t attempts;
    struct attempt last;

    struct buffer result; /* one line of JSON; an item that is replayed has only this */
    bool is_replayed;
};

/* Returns NULL when out of memory. */
struct item *item_new(const struct line *line);
/* Blocks. A line that is of no use fails the item. */
void item_read(struct item *item, const struct line *line, const struct task *task);
void item_free(struct item *item);

/* Its JSON, without the newline. */
struct bytes item_json(const struct item *item);
/* Roughly what its result will take. */
size_t item_weight_bytes(const struct item *item);

/* The first failure is the one that counts. */
void item_fail(struct item *item, enum kiln_reason reason, int exit_code, const struct error *err);
bool item_has_failed(const struct item *item);
/* Keeps the start of stdout, and the end of stderr, which is where a program says why it failed. */
void item_keep_output(struct item *item, enum kiln_output from, struct bytes output);
void item_forget_attempt(struct item *item);

/* Fills in `result`. */
int item_write_result(struct item *item, struct error *err);
