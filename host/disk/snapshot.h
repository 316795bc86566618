/* Snapshots as they lie on disk, each a folder on a shelf: the user's on one, and templates on another. A
 * snapshot is written as a draft, and has its name only once it is whole. All of this blocks. */
#pragma once

#include "host/disk/folder.h"
#include "host/disk/manifest.h"
#include "host/disk/packed.h"

#define SNAPSHOT_IMAGE "root.img"

/* The disk, the guest's memory, the VMM's devices, and the broker's side of the link. */
enum part { PART_DISK, PART_MEMORY, PART_DEVICES, PART_SESSION, PART_COUNT };

/* ---- Reading ---- */

struct snapshot {
    struct manifest manifest;
    int parts[PART_COUNT]; /* held open, so that it stays readable if it is removed */
};

#define NO_SNAPSHOT ((struct snapshot){.parts = {[0 ... PART_COUNT - 1] = -1}})

/* Close the snapshot even if this fails. */
int snapshot_open(struct snapshot *snapshot, const char *folder, bool with_memory, struct error *err);
void snapshot_close(struct snapshot *snapshot);
int snapshot_read_part(const struct snapshot *snapshot, enum part part, int to, carry_on_cb *carry_on,
                       struct error *err);

/* Tells images apart by their size and their two ends, where file systems keep their identity and times. */
uint64_t snapshot_digest_image(int image_fd);

/* ---- Writing ---- */

int snapshot_begin(struct folder *draft, const char *shelf, struct error *err);
int snapshot_write_part(const struct folder *draft, enum part part, int from, const struct packing *packing,
                        struct error *err);
/* `settings` is the text of the image's image.json. */
int snapshot_write_manifest(const struct folder *draft, const struct manifest *manifest, const char *settings,
                            struct error *err);
/* Waits until the draft would survive a power cut. */
int snapshot_flush(const struct folder *draft, carry_on_cb *carry_on, struct error *err);
/* Fails with EEXIST if the name is taken. Otherwise closes the draft. */
int snapshot_publish(struct folder *draft, const char *shelf, const char *name, bool is_flushed,
                     struct error *err);

/* ---- The shelf ---- */

/* What its parts take on the disk. */
uint64_t snapshot_stored_bytes(int parent_fd, const char *name);
int snapshot_remove(const char *shelf, const char *name, struct error *err);
/* Removes what interrupted writes and removals have left. */
void snapshot_sweep(const char *shelf);
