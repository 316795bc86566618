/* The nodes, as this one knows them. Names and values are lent until the loop next runs. */
#pragma once

#include "host/api/cluster/node.h"

/* What a server tells the others of itself; or NULL. It need not be a node. */
json_t *roster_own_status(struct api *api);
/* A new array that describes each node, by name; or NULL. */
json_t *roster_describe(struct api *api);

/* Fails with ENOENT if there is no such node, and with ENOT_SERVING if its lease has run out. */
int roster_check(const struct node *node, const char *name, struct error *err);
const char *roster_address(const struct node *node, const char *name);
/* NULL between leaders. */
const char *roster_leader(const struct node *node);
bool roster_is_ready(const struct node *node, const char *name);
bool roster_has_image(const struct node *node, const char *name, const char *image);
bool roster_all_have_image(const struct node *node, const char *image);
/* One that has it, this one first; or NULL. */
const char *roster_find_image(const struct node *node, const char *image);

/* Nothing is placed on a node for as long as a lease after it has failed to answer, nor for a moment after it
 * `has_refused`. */
void roster_suspect(struct node *node, const char *name, bool has_refused);

/* What a node is wanted for. Any member may be zero. */
struct need {
    uint64_t seed;
    bool is_steady; /* the seed alone decides, so that all nodes choose alike */
    bool takes_any; /* that is alive, whatever its state */
    struct room room;
    const char *image, *copy; /* either of which saves copying */
    const char *source;       /* a node that needs neither */
    bool needs_image;
    const char *backend;
    const json_t *excluded; /* an object, by name */
};

/* The best of those that take new work; or NULL. */
const char *roster_choose(struct node *node, const struct need *need);
/* Counts a new sandbox against a node until its status may be expected to. */
void roster_count_placed(struct node *node, const char *name, int change);
