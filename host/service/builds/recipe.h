/* A recipe: the body that starts an E2B build, made into a task for the builder. */
#pragma once

#include "host/service/builds/yard.h"

struct recipe {
    const char *image, *template; /* what it is built from; one or the other */
    const char *login;            /* for that image's registry, as USER:PASSWORD; may be NULL */
    const char *start, *ready;    /* may be NULL */
    json_t *steps;                /* an array, or NULL */
    bool is_forced;
};

/* Checks it and returns its task, with the size of its VMs; or NULL. If it is built from one of the owner's
 * builds, `holder` has that one's image spared. */
json_t *recipe_to_task(struct yard *yard, const char *owner, const struct recipe *recipe,
                       const json_t *record, const void *holder, struct error *err);
