/* What is on a node's disk, which commands may change while its server runs. A thread looks whenever one of
 * the folders has changed. */
#pragma once

#include "host/service/service.h"

struct survey {
    struct service *service;
    const char *shelf; /* of copies, from which those that nobody uses are removed */
    void (*on_done)(void *data);
    void *data;

    /* Objects, by name; NULL before the first look. */
    json_t *things; /* its volumes, as holdings.h names them */
    json_t *images, *copies;

    /* The rest is private. */
    uv_work_t work;
    json_t *found;
    uint64_t stamp;
    int64_t began_ms;
    bool is_busy;
};

/* Set its first four members, and zero the rest. Returns whether it is up to date, and otherwise sees to
 * that.
 */
bool survey_settle(struct survey *survey);
void survey_free(struct survey *survey);
