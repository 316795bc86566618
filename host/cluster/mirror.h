/* Keeps the home's keys, budgets and secrets the same as every other node's. Whatever changes those files,
 * a command or a route, need not know of the cluster. */
#pragma once

#include "host/cluster/replica.h"

#define RECORDS "records"

struct mirror;

/* `trouble` is with a file, and is NULL if there is none. */
typedef void mirror_merged(void *data, const struct error *trouble);

/* Borrows `home` until the loop ends. Returns NULL when out of memory. */
struct mirror *mirror_open(struct replica *replica, const char *home, mirror_merged *on_merged, void *data);
/* After the replica. NULL is allowed. */
void mirror_close(struct mirror *mirror);

/* Pass every change of the replica on. */
void mirror_notice(struct mirror *mirror, const char *table);
/* Returns whether the home and the replica agree, and otherwise sees to that. */
bool mirror_settle(struct mirror *mirror);
/* That of the latest change of a record which the replica has seen. */
int64_t mirror_revision(const struct mirror *mirror);
