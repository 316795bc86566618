/* Writes what the builder tells of a build into the build's log and the audit log. */
#pragma once

#include "host/service/builds/build_log.h"
#include "host/service/gate.h"

struct chronicle {
    struct yard *yard;
    const char *owner, *id;
    struct build_log log;
    struct transcript *transcript;
    uint64_t transcribed_bytes;
    char step[STEP_NAME_BYTES]; /* as E2B's clients name it: "base", a number, or "finalize" */
    size_t own_steps;           /* that the client gave */
    struct refusals refusals;
    char last_refusal[REFUSAL_BYTES]; /* in this step */
};

/* Borrows the texts. The build's audit event comes first. */
void chronicle_open(struct chronicle *chronicle, struct yard *yard, const char *owner, const char *id,
                    size_t own_steps);
void chronicle_hear(struct chronicle *chronicle, const json_t *event);
PRINTF_LIKE(3) void chronicle_say(struct chronicle *chronicle, enum log_level level, const char *format, ...);
/* Writes the last words, after which only the log is left. */
void chronicle_end(struct chronicle *chronicle, enum log_level level, const char *words);
