/* The files that a VM is made of. None has a name, so each is gone with the last process that holds it.
 * Each call that makes one returns a descriptor. */
#pragma once

#include "host/keeper/control.h"

int storage_ram(uint64_t bytes, struct error *err);
/* A sparse file, on the same file system as the folder. */
int storage_disk(int folder_fd, uint64_t bytes, struct error *err);
/* Puts an empty ext4 file system on that. */
int storage_format(int fd, struct error *err);
/* An empty file in memory. */
int storage_scratch(struct error *err);
/* The kernel's modules, and the supervisor as /init. */
int storage_initramfs(const struct plan *plan, struct error *err);
