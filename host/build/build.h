/* What all parts of one task share: its terms, a loop with a broker, and a folder to work in. */
#pragma once

#include "host/build/calling_off.h"
#include "host/build/values.h"
#include "host/disk/folder.h"
#include <kiln.h>
#include <uv.h>

struct build {
    json_t *task;
    const char *shelf;
    uv_loop_t loop;
    kiln_broker *broker;
    struct kiln_network_options network;
    struct kiln_rules ceiling;

    /* On the shelf, so that a result is published by a rename. It is made when first needed. */
    struct folder work;
    char work_path[PATH_MAX];
    int cache_fd;
    struct bench *bench;
};

/* Takes the task. Close the build even if this fails. */
int build_open(struct build *build, json_t *task, struct error *err);
void build_close(struct build *build);

int build_make_work_folder(struct build *build, struct error *err);
/* Returns a new file in that, which has no name. */
int build_make_scratch(struct build *build, struct error *err);

/* Copies `cause` to `err`, and returns -1. */
int error_from_kiln(struct error *err, const kiln_error *cause);
