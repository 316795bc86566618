/* What a sandbox's options come to on this machine: a back end, a size, and the files to start from. */
#pragma once

#include "host/broker/boot_files.h"
#include "host/disk/manifest.h"
#include "host/disk/mount_table.h"
#include "host/vmm/backend.h"

/* What is left of a blueprint once its VM runs. */
struct make {
    const struct backend *backend;
    struct shape shape;
    char image[MAX_NAME_BYTES + 1], kernel[sizeof((struct kernel *)0)->release];
    char template[MAX_NAME_BYTES +
                  24]; /* the same for all VMs that could stand in for each other; or empty */
    bool has_devices;
    uint64_t fingerprint; /* changes when any file that such a VM is made from does */
};

struct blueprint {
    struct make make;
    struct image image;
    struct boot_files files;
    char keeper[PATH_MAX], init[PATH_MAX], device[PATH_MAX], vmm[PATH_MAX];
    char unpacked[PATH_MAX];
    char snapshot[PATH_MAX]; /* its folder, or empty */
    struct manifest manifest;
    uint64_t flags;
    struct mount_table mounts;
    bool uses_template;
    bool is_mounted; /* the snapshot's memory has those already */
};

/* A snapshot that the options name is looked for on `shelf`. Close the blueprint even if this fails. */
int blueprint_make(struct blueprint *blueprint, const struct paths *paths,
                   const struct kiln_sandbox_options *options, const char *shelf, struct error *err);
void blueprint_close(struct blueprint *blueprint);

/* Refuses what no image could make right, so that nobody waits for a build to hear of it. */
int blueprint_check_options(const struct paths *paths, const struct kiln_sandbox_options *options,
                            struct error *err);
