/* The files that a VM is made of. None has a name, so each is gone with the last process that holds it.
 * Each call that makes one returns a descriptor. */
#pragma once

#include "host/keeper/control.h"

#define MAX_STATE_BYTES                                                                \
    (32 * MIB) /* of a VM's devices, which take half a MiB, and a little for each vCPU \
                */

int storage_ram(uint64_t bytes, struct error *err);
/* Makes a file all zeros, which take no room. */
void storage_empty(int fd);
/* A sparse file, on the same file system as the folder. */
int storage_disk(int folder_fd, uint64_t bytes, struct error *err);
/* Puts an empty ext4 file system on that. */
int storage_format(int fd, struct error *err);
/* An empty file in memory. */
int storage_scratch(struct error *err);
/* Copies such a state from the start of one file to another, and empties the first. */
int storage_move_state(int from, int to, struct error *err);
/* Copies the pages that are not all zeros, of the first `len` bytes of one file, to an offset in another. */
int storage_copy_pages(int from, int to, uint64_t offset, uint64_t len, struct error *err);
/* The kernel's modules, and the supervisor as /init. */
int storage_initramfs(const struct plan *plan, struct error *err);
