/* A snapshot's snapshot.json: what it is of, and what it needs. docs/snapshots.md gives the format. */
#pragma once

#include "protocol/frame.h"
#include <jansson.h>

#define MANIFEST_FILE "snapshot.json"

struct manifest {
    uint64_t created_ns; /* also the seed of the parts' checksums */
    const char *sandbox_id, *image;
    bool is_pause, has_memory;
    uint64_t cpus, memory_bytes, disk_bytes, disk_bytes_per_s, disk_ops_per_s;
    uint64_t last_job_id;

    /* What its memory needs. */
    const char *backend, *vmm, *cpu, *kernel;
    uint64_t machine;      /* the version of the VM's set of devices */
    uint64_t image_digest; /* of a sample of root.img */
    uint64_t fingerprint;  /* of a template: of all that it was made from */

    json_t *document; /* holds the strings of one that was loaded */
};

/* clang-format off */
#define MANIFEST_FIELDS \
    FIELD(struct manifest, created_ns), FIELD(struct manifest, sandbox_id), FIELD(struct manifest, image), \
    FIELD(struct manifest, is_pause), FIELD(struct manifest, has_memory), FIELD(struct manifest, cpus), \
    FIELD(struct manifest, memory_bytes), FIELD(struct manifest, disk_bytes), \
    FIELD(struct manifest, disk_bytes_per_s), FIELD(struct manifest, disk_ops_per_s), \
    FIELD(struct manifest, last_job_id), FIELD(struct manifest, backend), FIELD(struct manifest, vmm), \
    FIELD(struct manifest, cpu), FIELD(struct manifest, kernel), FIELD(struct manifest, machine), \
    FIELD(struct manifest, image_digest), FIELD(struct manifest, fingerprint)
/* clang-format on */

/* Close the manifest even if this fails. */
int manifest_load(struct manifest *manifest, const char *folder, struct error *err);
void manifest_close(struct manifest *manifest);
int manifest_write(const struct manifest *manifest, int fd, struct error *err);
