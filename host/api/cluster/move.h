/* Moves a paused sandbox to another node, so that whatever fails it is on exactly one:
 *
 *   1. The other node copies its pause.
 *   2. This one puts on file that it is bound for there, and from then on refuses all calls to it.
 *   3. The other is asked to take it in, again and again if need be, until it says yes or no.
 *   4. This one removes it, or is free to keep it. */
#pragma once

#include "host/api/cluster/node.h"

/* `peer` is where it has gone, or is NULL with the reason why it has not. */
typedef void move_done(void *data, const char *id, const char *peer, const struct error *failure);

/* `done` may be NULL, and may run before this returns. */
void move_start(struct node *node, struct tenant *tenant, move_done *done, void *data);
/* Goes on with those that have got to step 3. */
void moves_resume(struct node *node);
