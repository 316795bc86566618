/* Walks a folder depth first and in name order, following a symlink at the root and no other. libc's fts
 * would do, but it crashes when an allocation fails. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

struct walk {
    /* The present item. */
    char path[PATH_MAX];
    size_t depth; /* the root's is 0 */
    struct stat status;
    int error;    /* an errno value if it could not be examined, or is a folder, just visited, that cannot be
                     read */
    bool descend; /* set for a folder; clear it to pass over what is inside */

    struct level *level;
    bool has_begun;
};

/* Fails, with errno, if there is nothing at the path. Close the walk even then. */
int walk_open(struct walk *walk, const char *path);
/* Moves to the next item, beginning with the root. Returns false after the last. */
bool walk_next(struct walk *walk);
void walk_close(struct walk *walk);
