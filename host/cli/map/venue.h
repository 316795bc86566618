/* Where a map's sandboxes are: in this program's own broker, or with a server. The steps say what to do in
 * libkiln's terms, and a venue does it. */
#pragma once

#include "host/cli/permit.h"

struct berth;
struct site;

typedef bool berth_step(struct berth *berth, size_t round);

/* What the sandboxes may have together. */
struct capacity {
    uint64_t cpus, memory_bytes;
};

enum file_deed { FILE_PUT, FILE_GET, FILE_WRITE, FILE_STAT, FILE_REMOVE /* with all that is below it */ };

struct venue {
    /* These two block, before the first item. `sized` is measured on the way. */
    int (*make_permit)(struct permit *permit, struct settings *settings, struct error *err);
    int (*open)(struct site *site, struct kiln_sandbox_options *sized, struct capacity *capacity,
                struct error *err);
    /* Fills in the sizes that items are placed by. */
    int (*measure)(struct site *site, struct kiln_sandbox_options *options, struct error *err);

    /* Sets the stay's sandbox, for the berth's item. stay_note_end follows once, and never at once. */
    int (*create)(struct berth *berth, kiln_error *cause);
    /* For each item: waits until it may use the sandbox, and names that in its attempt. */
    berth_step *outfit;
    /* To the item's own, from now on. Fails if the sandbox is known to be gone. */
    int (*set_lifetime)(struct berth *berth);
    /* What is under way is told first. May be called again. */
    void (*end)(struct berth *berth);

    /* One of these is under way at a time. They call back as libkiln does, but perhaps with NULL for the job,
     * the cell or the sandbox. A command and a write are fed the berth's input. ESHUTDOWN means that the
     * sandbox is gone. */
    int (*run_command)(struct berth *berth, const struct kiln_job_options *options, kiln_error *cause);
    int (*use_file)(struct berth *berth, enum file_deed deed, const struct kiln_file_options *options,
                    kiln_error *cause);
    int (*open_context)(struct berth *berth, const struct kiln_context_options *options, kiln_error *cause);
    /* `logged` stands for its code in a log that this program keeps. */
    int (*run_cell)(struct berth *berth, const struct kiln_cell_options *options, const char *logged,
                    kiln_error *cause);
};

extern const struct venue venue_local, venue_server;
