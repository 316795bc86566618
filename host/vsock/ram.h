/* Guest RAM as the VMM describes it, and checked translation of addresses into it. */
#pragma once

#include "protocol/base/error.h"
#include <stdint.h>

enum { RAM_MAX_REGIONS = 8 };

/* A region as vhost-user sends it. */
struct ram_layout {
    uint64_t guest_address, len, vmm_address, file_offset;
};

struct ram_region {
    struct ram_layout layout;
    uint8_t *file;
    size_t file_len;
};

/* Zeroed, it has no regions. */
struct ram {
    struct ram_region regions[RAM_MAX_REGIONS];
    size_t count;
};

/* There must be room for one more region. The caller keeps `fd`. */
int ram_map(struct ram *ram, const struct ram_layout *layout, int fd, struct error *err);
void ram_unmap(struct ram *ram);

/* Where a guest-physical address lies, or NULL. Cuts `*len` at the end of that region. */
void *ram_at_guest(const struct ram *ram, uint64_t address, size_t *len);
/* Where an address of the VMM's lies, or NULL unless one region holds all `len` bytes. */
void *ram_at_vmm(const struct ram *ram, uint64_t address, size_t len);
