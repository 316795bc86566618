/* Takes in a paused sandbox that another node hands over. */
#pragma once

#include "host/api/cluster/node.h"

/* Its pause is on the shelf of copies. This may be repeated, and fails with EBUSY only if the sandbox is not
 * here and will not be. The arguments are borrowed until it calls back, which may be before it returns. */
void arrival_start(struct node *node, const char *source, json_t *files, json_t *document,
                   void (*done)(void *data, const struct error *failure), void *data);
