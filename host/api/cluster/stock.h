/* Files by the SHA-256 of what they hold, so that a node can offer them to others, and need not fetch what it
 * has. It only remembers where they lie: one that has changed or gone since is not found. */
#pragma once

#include "host/api/cluster/toil.h"

#define DIGEST_TEXT_BYTES 65

struct stock {
    uv_mutex_t lock;
    json_t *digests; /* by a file's stamp, oldest first */
    json_t *places;  /* by digest: {path, stamp} */
};

void stock_open(struct stock *stock);
void stock_close(struct stock *stock);

/* These three are for any thread. The first returns a descriptor, or -1. */
int stock_take(struct stock *stock, const char *digest);
void stock_add_all(struct stock *stock, const char *shelf, const char *name, json_t *files);

/* `files` is an object of digests by name, and is lent. */
typedef void stock_described(void *data, json_t *files, const struct error *failure);

/* Adds the files of a folder, and reads those that it has not seen. It may call back before it returns. */
void stock_describe(struct stock *stock, struct toils *toils, const char *shelf, const char *name,
                    stock_described *done, void *data);
