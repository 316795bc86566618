/* Copies a folder from another node to this one's shelf of copies, where it is named after what it holds. A
 * file that this node has already is linked, and one that it fetches must have the digest that was promised.
 */
#pragma once

#include "host/api/cluster/node.h"

struct copy_name {
    char text[COPY_NAME_BYTES + 1];
};

/* `files` is an object of digests by name, from stock_describe. */
struct copy_name copy_name_of(const json_t *files);

/* It may call back before it returns. */
void copy_fetch(struct node *node, const char *source, json_t *files,
                void (*done)(void *data, const struct error *failure), void *data);
