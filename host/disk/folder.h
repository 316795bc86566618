/* Folders that are in use. Whoever uses one holds a lock on it, so one that is not locked is a stray. Calls
 * fail with -1 and errno. */
#pragma once

#include <limits.h>

struct folder {
    int parent_fd, fd;
    char name[NAME_MAX + 1];
};

#define NO_FOLDER ((struct folder){.parent_fd = -1, .fd = -1})

/* Makes the parent too. Remove or close the folder even if these fail. */
int folder_create(struct folder *folder, const char *parent, const char *name);
/* Joins those who hold it. Never waits. */
int folder_open(struct folder *folder, const char *parent, const char *name);
void folder_close(struct folder *folder);
/* Removes it with all that it holds, and closes it. */
void folder_remove(struct folder *folder);
/* The same for one that is not open, or for a file. It follows no symlink. */
void folder_remove_at(int parent_fd, const char *name);

/* Removes the strays in a folder. `on_stray` may be NULL. */
void folder_sweep(const char *parent, void (*on_stray)(const char *name, const void *data), const void *data);
