/* A client of QEMU's machine protocol. The VMM is not trusted: its lines are bounded, and so is each wait. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <jansson.h>

struct qmp {
    int fd; /* borrowed */
    /* Gets the greeting, as the event "QMP", and then each event. */
    void (*on_event)(struct qmp *qmp, const char *name, const json_t *data);
    struct buffer in;
    json_t *answer;
};

/* Waits for one message. */
int qmp_receive(struct qmp *qmp, uint64_t until_ms, struct error *err);
/* Takes what has arrived. */
int qmp_catch_up(struct qmp *qmp, struct error *err);
/* `arguments` is the inside of a JSON object. `passed_fd` is -1 for none. A refusal is ENOTSUP. */
int qmp_call(struct qmp *qmp, const char *command, const char *arguments, int passed_fd, uint64_t until_ms,
             struct error *err);
