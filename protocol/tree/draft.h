/* A file or symlink that takes its name only once it is whole. Calls fail with -1 and errno. */
#pragma once

#include <sys/types.h>
#include <time.h>

struct draft {
    int folder_fd; /* borrowed */
    int fd;
    char name[32]; /* its temporary name, if it has one */
};

#define NO_DRAFT ((struct draft){.folder_fd = -1, .fd = -1})

int draft_file(struct draft *draft, int folder_fd);
int draft_symlink(struct draft *draft, int folder_fd, const char *target);
/* Replaces whatever has the name, unless that is a folder. A symlink there is not followed. */
int draft_commit(struct draft *draft, const char *name, mode_t mode, struct timespec modified);
/* Removes a draft that was not committed. */
void draft_discard(struct draft *draft);
