/* Where kiln keeps its state and finds its images and helper programs. */
#pragma once

#include "protocol/base/error.h"
#include <kiln.h>
#include <limits.h>

/* All absolute; the cgroup may be empty. */
struct paths {
    char home[PATH_MAX], images[PATH_MAX], helpers[PATH_MAX], cgroup[PATH_MAX];
    char sandboxes[PATH_MAX], snapshots[PATH_MAX], templates[PATH_MAX], volumes[PATH_MAX];
    char memories[PATH_MAX];
    char devices[1024]; /* no path, but the list of those that are allowed */
    const char *kernel; /* among the images; NULL for the best that is there */
    uint64_t template_quota_bytes;
};

int paths_resolve(struct paths *paths, const struct kiln_broker_options *options, struct error *err);
int paths_find_helper(const struct paths *paths, const char *name, char path[static PATH_MAX],
                      struct error *err);

/* Joins the working folder, if `folder` is relative, then `folder` and `rest`. */
int path_absolute(char path[static PATH_MAX], const char *folder, const char *rest, struct error *err);
