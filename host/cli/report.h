/* The file that --report names. */
#pragma once

#include "host/cli/host_path.h"
#include "host/cli/outcome.h"

/* A zeroed report is one that nobody asked for. */
struct report {
    const char *path;
    int fd;           /* the stream itself, or the file's folder */
    const char *name; /* in that folder; NULL for a stream, such as a FIFO or /dev/stderr */
    char temporary[HOST_PATH_TEMPORARY_BYTES];
};

/* Takes hold of the place now, so that nothing a guest sends later can change where the report goes. Like a
 * shell's redirection, this waits for a FIFO's reader. The descriptor stays open until the program exits. */
int report_open(struct report *report, const char *path, struct error *err);

/* One line of JSON for the caller to free, or NULL when out of memory. */
char *report_format(const struct outcome *outcome);

/* Replaces the file in one step, or writes to the stream, which may block. Safe in a signal handler, and so
 * it only sets errno. */
int report_store(const struct report *report, const char *text);
