/* Has kiln-build carry out a task, and shows how it goes. */
#pragma once

#include "host/cli/settings.h"
#include <jansson.h>

/* Takes the task, which is NULL if a word of it is not UTF-8, and says what fails. `result` may be NULL.
 * Returns the exit status. */
int task_perform(const struct settings *settings, json_t *task, json_t **result);
/* The same for one that makes an image, with all that the options add to it. */
int task_make_image(const struct settings *settings, json_t *task);
