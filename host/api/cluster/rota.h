/* The cluster's own schedules. They are kept in etcd, and run by whichever node leads. */
#pragma once

#include "host/api/cluster/node.h"

/* Opens or closes the node's timetable, as it gains or loses the lead. */
void rota_review(struct node *node);
bool rota_has(const struct node *node, const char *owner, const char *name);
/* Whether there are some, and this node knows of no leader. */
bool rota_is_unattended(const struct node *node);
