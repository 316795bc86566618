/* Questions about paths on the host. Those that can fail return -1 or NULL with errno set. */
#pragma once

#include <stdbool.h>

#define HOST_PATH_TEMPORARY_BYTES 32

/* An absolute path to the same place with no symlink, "." or ".." on the way, for the caller to free. The
 * path need not exist. */
char *host_path_resolve(const char *path);

/* Whether `inner` is `outer` or lies below it; both are resolved. */
bool host_path_is_within(const char *inner, const char *outer);

/* A name for a hidden file that nobody can foresee. */
int host_path_temporary_name(char name[HOST_PATH_TEMPORARY_BYTES]);

/* Makes a file in the folder and removes it. Mode bits cannot tell: root passes them even in /proc. */
int host_path_try_writing(int folder_fd);
