/* The folder of images. An image there is only ever replaced whole. */
#pragma once

#include "host/build/stage.h"

bool shelf_has(const char *shelf, const char *name);
bool shelf_has_recipe(const struct build *build, const char *name);
/* Fails unless the task's name may be given to a new image. */
int shelf_check_name(const struct build *build, struct error *err);

/* Gives a stage the task's name, sizes and commands, once its readiness check has passed. Returns the task's
 * result, or NULL. */
json_t *shelf_publish(struct stage *stage, struct error *err);

json_t *shelf_list(const struct build *build, struct error *err);
int shelf_remove(const struct build *build, struct error *err);
