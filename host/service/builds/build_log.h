/* A build's log. It is in memory while the build runs, and then in a file: a line that gives the format, and
 * for each entry a line of its time, level, step and message, with tabs between them. */
#pragma once

#include "host/service/builds/yard.h"

#define STEP_NAME_BYTES 24

enum log_level { LEVEL_DEBUG, LEVEL_INFO, LEVEL_WARN, LEVEL_ERROR };

/* Set its limit, and zero the rest. */
struct build_log {
    uint64_t max_bytes;
    struct buffer lines;
    struct buffer tail; /* the latest of the step's output, once there is no room for it */
    uint64_t left_out;
};

struct log_entry {
    int64_t time_ms;
    enum log_level level;
    struct bytes step, message;
};

/* Past the limit, a step's output is cut to its end, and then kiln's own words are left out too. */
void log_add_output(struct build_log *log, const char *step, const char *text);
void log_add(struct build_log *log, enum log_level level, const char *step, const char *text);
/* Adds the end of the output that was left out. */
void log_end_step(struct build_log *log, const char *step);
void log_free(struct build_log *log);

/* Takes the first entry off the lines. */
bool log_next(struct bytes *lines, struct log_entry *entry);

/* These work off the loop, and may call back before they return. A log that is missing is empty. */
void log_save(struct yard *yard, const char *id, const struct build_log *log, yard_done *done, void *data);
typedef void log_read(void *data, struct bytes lines, const struct error *failure);
void log_load(struct yard *yard, const char *id, log_read *done, void *data);
