/* Long work for a thread, one piece at a time, so that it never has more than one of the pool's. */
#pragma once

#include "host/service/service.h"
#include <stdatomic.h>

struct toil {
    void (*work)(struct toil *toil);   /* on the thread */
    void (*finish)(struct toil *toil); /* on the loop, later */
    struct error failure;              /* its code is 0 if there is none */

    struct toils *toils;
    struct list in_toils;
    uv_work_t request;
};

struct toils {
    struct service *service;
    struct list waiting; /* the first is under way */
    size_t count;
    atomic_bool must_stop;
};

void toils_open(struct toils *toils, struct service *service);
/* Each still gets its turn, and is to make that short. */
void toils_stop(struct toils *toils);

/* Fails if too many are waiting. */
int toils_check_room(const struct toils *toils, struct error *err);
void toil_submit(struct toils *toils, struct toil *toil);
/* For the thread: fails once the server is stopping. */
int toil_carry_on(struct toil *toil);
