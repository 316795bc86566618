/* A file of the image, covered by one in memory. Changing it waits for no disk, and leaves nothing there. */
#pragma once

#include <stddef.h>

struct cover {
    const char *path, *stand_in;
    int fd;
    size_t len;
};

#define COVER(path, name) \
    { path, "/dev/.kiln-" name, .fd = -1 }

/* Makes the file this short text, and a newline. */
void cover_set(struct cover *cover, const char *text);
/* Shows the image's own file again. */
void cover_lift(struct cover *cover);
