/* Images as folders, which is what gVisor runs. Each is unpacked once, to NAME/files on a shelf, beside a
 * link to its image. They are a cache: the name changes with the image's file, and with this layout. */
#pragma once

#include "host/disk/folder.h"
#include "protocol/base/error.h"
#include <limits.h>
#include <stdbool.h>

#define ROOT_FILES "files"

struct root {
    char name[96];
    const char *image;
    int image_fd;
    bool is_stack;
    struct folder held; /* while it is in use */
};

/* ---- With the host's files ---- */

int roots_name(struct root *root, const char *image, struct error *err);
bool roots_has(const char *shelf, const struct root *root);
/* Sets those aside that are not in use: all of them, or those whose image is gone or changed. Returns whether
 * anything is there to sweep. */
bool roots_condemn(const char *shelf, bool takes_all);

/* ---- With gVisor's ids ---- */

/* Unpacks it, or waits for whoever does. It is held from then on. */
int roots_provide(struct root *root, const char *shelf, struct error *err);
void roots_sweep(const char *shelf);
