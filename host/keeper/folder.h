/* A sandbox's folder. Its keeper holds a lock on it, so one that is not locked is a stray. */
#pragma once

#include "host/keeper/control.h"

struct folder {
    int parent_fd, fd;
    const char *name;
};

#define NO_FOLDER ((struct folder){.parent_fd = -1, .fd = -1})

int folder_create(struct folder *folder, const struct plan *plan, struct error *err);
/* Returns a socket that listens at LINK_SOCKET in the folder. */
int folder_listen(const struct folder *folder, struct error *err);
void folder_remove(struct folder *folder);
