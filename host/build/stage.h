/* A stage: an image in the making. Each step that changes files runs in a VM of its own and adds a layer,
 * unless the cache has the layer that the same step made of the same files before. */
#pragma once

#include "host/build/cache.h"
#include "host/build/layer.h"
#include "host/build/stack.h"

struct stage {
    struct build *build;
    json_t *settings; /* its image.json */
    struct stack stack;
    struct digest state;  /* of its layers */
    json_t *owed_folders; /* [destination, owner] of each that the next VM has to make */
    bool skips_cache;     /* from here on */
};

/* An empty one. Close it even if this or what follows fails. */
int stage_open(struct stage *stage, struct build *build, struct error *err);
void stage_close(struct stage *stage);

/* ---- What an empty one starts from ---- */

int stage_from_stage(struct stage *stage, const struct stage *base, struct error *err);
/* An image's or a snapshot's folder. */
int stage_from_folder(struct stage *stage, const char *parent, const char *name, struct error *err);
/* Takes the descriptor of its root.img. `identity` stands for what that holds. */
int stage_from_files(struct stage *stage, json_t *settings, int root_fd, const struct digest *identity,
                     struct error *err);
/* "scratch", one of kiln's images, or else one in a registry. */
int stage_from_name(struct stage *stage, const char *name, struct error *err);

/* Adds a layer that depends on nothing below it. `identity` stands for its source, which is poured only if
 * the cache lacks it. */
int stage_add_layer(struct stage *stage, const struct digest *identity, struct layer_order order,
                    struct error *err);

/* ---- Steps ---- */

/* `more_env` is an array of "NAME=value" over the stage's own. It and `user` may be NULL. */
int stage_run(struct stage *stage, json_t *argv, json_t *more_env, const char *user, struct error *err);
/* A relative destination starts at the working folder. The place needs no user. */
int stage_copy(struct stage *stage, struct place place, struct source source, struct error *err);
/* Returns a file for pour_records, with what the patterns match in the stage. */
int stage_gather(struct stage *stage, json_t *patterns, struct error *err);
/* A folder that is missing is made for the stage's user. */
int stage_set_workdir(struct stage *stage, const char *path, struct error *err);
int stage_set_env(struct stage *stage, const char *name, const char *value, struct error *err);
/* Takes the value; NULL removes the setting. */
int stage_set(struct stage *stage, const char *key, json_t *value, struct error *err);
/* Makes the start command of its "entrypoint" and its "cmd". */
int stage_join_start(struct stage *stage, struct error *err);
/* Does what is still owed, so that its stack is whole. */
int stage_settle(struct stage *stage, struct error *err);

/* Returns its variables as a new object. */
json_t *stage_variables(const struct stage *stage);
