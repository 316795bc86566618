/* Finds out where a map's own output leads. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

static inline bool file_is_open_as(const struct stat *file, int fd) {
    struct stat opened;
    return fstat(fd, &opened) == 0 && opened.st_dev == file->st_dev && opened.st_ino == file->st_ino;
}
