/* Images and guest kernels as they lie in the images folder. docs/images.md gives the formats. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <limits.h>
#include <stdint.h>

#define DEFAULT_IMAGE "base"

struct image {
    char root[PATH_MAX];
    json_t *manifest; /* holds the strings below */
    const char *user, *workdir;
    const char **env;                        /* ends with NULL */
    uint64_t cpus, memory_bytes, disk_bytes; /* 0 where the image leaves them open */
};

struct kernel {
    char vmlinux[PATH_MAX], modules[PATH_MAX];
};

int image_check_name(const char *name, struct error *err);

/* These fail with ENOENT if it is not there. Close the image even if opening fails. */
int image_open(struct image *image, const char *images, const char *name, struct error *err);
void image_close(struct image *image);
int kernel_find(struct kernel *kernel, const char *images, struct error *err);
