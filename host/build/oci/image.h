/* Makes a stage of an OCI or Docker image, wherever its blobs come from. */
#pragma once

#include "host/build/stage.h"

/* Embedded in whoever has them. */
struct blobs {
    /* Returns a file, which is then checked against the digest. The size is as a manifest claims it. */
    int (*open)(struct blobs *blobs, const struct digest *digest, uint64_t size_bytes, bool is_manifest,
                struct error *err);
};

/* `document` is a manifest, or an index with one for Linux on x86-64. */
int oci_load(struct stage *stage, struct blobs *blobs, json_t *document, struct error *err);
/* Takes the user, variables and commands of an image's configuration, before its layers. */
int oci_configure(struct stage *stage, const json_t *config, struct error *err);
