/* Chooses the node for a new sandbox. Every node does this by itself, from figures that are a second old, so
 * each choice is among a few nodes only: otherwise all would rush the same one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHORTLIST_NODES 8

struct candidate {
    const char *name;
    double load;  /* the share of its scarcest resource that would be in use; over 1 if it has no room */
    bool is_busy; /* its sandboxes would have more CPUs than it does */
    bool is_warm, has_image;
};

/* The same for the same words on every node. */
uint64_t placement_seed(const char *owner, const char *name);

/* Moves to the front, in order, the nodes that the seed likes best. A node that comes or goes does not change
 * the order of the others. Returns how many there are. */
size_t placement_shortlist(struct candidate *candidates, size_t count, uint64_t seed);

/* The best of the first `listed`; or if none of those has room, the first of all `count` that has, counting
 * from where the seed says. */
const struct candidate *placement_choose(const struct candidate *candidates, size_t listed, size_t count,
                                         uint64_t seed);
