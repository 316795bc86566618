/* Takes in a paused sandbox that another node hands over. */
#pragma once

#include "host/api/cluster/node.h"

/* Blocks, to read which moves it has said yes to. */
int arrivals_recall(struct node *node, struct error *err);

/* Its pause is on the shelf of copies. A move may be repeated, also when the sandbox has gone on, and fails
 * with EBUSY only if it has not been made and will not be. The arguments are borrowed until it calls back,
 * which may be before it returns. */
void arrival_start(struct node *node, const char *source, const char *move, json_t *files, json_t *document,
                   void (*done)(void *data, const struct error *failure), void *data);
