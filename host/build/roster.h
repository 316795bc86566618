/* The paths of an archive or a layer so far, to refuse those that could lead out of it. */
#pragma once

#include "host/build/members.h"
#include <limits.h>

struct name {
    enum member_kind kind; /* 0 while it is new */
    bool is_linked_to;
    /* The rest is the owner's. */
    uint64_t last_index;
    bool is_opaque;
    struct member *deferred;
    char path[];
};

/* A zeroed one is empty. */
struct roster {
    void *tree;
    size_t count, path_bytes;
};

/* Drops empty parts and dots. Refuses a path that is absolute or has "..". The root becomes empty. */
int path_tidy(char tidy[static PATH_MAX], const char *path, struct error *err);

/* Finds or adds a tidy path, and the folders above it. Fails, with NULL, if one of those is something else.
 */
struct name *roster_reach(struct roster *roster, const char *path, struct error *err);
/* The same for a member, whose kind the name takes on. A link must lead to an earlier file, which then
 * cannot be replaced. */
struct name *roster_enter(struct roster *roster, const struct member *member, struct error *err);
/* In the order of the paths. */
void roster_visit(const struct roster *roster, void (*visit)(struct name *name, void *data), void *data);
void roster_free(struct roster *roster);
