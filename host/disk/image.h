/* Images and guest kernels as they lie in the images folder. docs/images.md gives the formats. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#define IMAGE_FORMAT 2 /* the first in which the root may be a stack */
#define DEFAULT_IMAGE "base"
#define DEBIAN_KERNEL "debian"
#define TUNED_KERNEL "tuned"
#define MAX_NAME_BYTES 128

struct image {
    char root[PATH_MAX];
    json_t *manifest; /* holds the strings below */
    const char *user, *workdir;
    const char **env, **warm, **start, **ready; /* each ends with NULL */
    json_t *warm_cells;                         /* code by language, or NULL */
    uint64_t cpus, memory_bytes, disk_bytes;    /* 0 where the image leaves them open */
};

struct kernel {
    char vmlinux[PATH_MAX], modules[PATH_MAX];
    char release[65];
    bool is_tuned;
};

/* Whether an image or a snapshot may be called this. */
bool is_plain_name(const char *name);

/* These fail with ENOENT if it is not there. Close the image even if opening fails. */
int image_open(struct image *image, const char *images, const char *name, struct error *err);
/* An image with no root yet. `settings` is an image.json, or NULL for none. */
int image_from_settings(struct image *image, json_t *settings, struct error *err);
void image_close(struct image *image);

/* Where this user's images are unpacked for gVisor: among the images, or else in the home. */
int image_unpacked_shelf(char path[static PATH_MAX], const char *images, const char *home);

/* With no name, the tuned kernel if it is there. Fails with ENOENT if Debian's has yet to be built. */
int kernel_find(struct kernel *kernel, const char *images, const char *name, struct error *err);
