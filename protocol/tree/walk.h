/* Walks a folder with fts: in name order, following a symlink at the root and no other. */
#pragma once

#include <fts.h>
#include <stdbool.h>
#include <string.h>

static inline int walk_compare(const FTSENT **left, const FTSENT **right) {
    return strcmp((*left)->fts_name, (*right)->fts_name);
}

static inline FTS *walk_open(const char *path) {
    char *roots[] = {(char *)path, NULL};
    return fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, walk_compare);
}

static inline void walk_close(FTS **walk) {
    if (*walk) fts_close(*walk);
    *walk = NULL;
}

/* False on the way back out of a folder, and for what could not be examined. */
static inline bool walk_is_first_visit(const FTSENT *item) {
    int info = item->fts_info;
    return info != FTS_DP && info != FTS_DNR && info != FTS_NS && info != FTS_ERR;
}
