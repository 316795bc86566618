/* The host's PCI devices that sandboxes are given through VFIO. A list of them has commas or spaces between
 * their addresses, which are written as lspci does, with or without the domain. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>
#include <stdint.h>

#define MAX_DEVICES 16
#define VFIO_NODE "/dev/vfio/vfio"
#define VFIO_GROUP_NODE "/dev/vfio/%d"
#define PCI_DEVICE_FOLDER "sys/bus/pci/devices/%s"

struct pci_address {
    char text[sizeof "0000:00:00.0"];
};

/* Takes the first off a list. Returns false at its end, and at what is no address. */
bool vfio_next(const char **list, struct pci_address *address);
/* Fails unless it is a list, of which each is in `allowed`, and none comes twice. */
int vfio_check_list(const char *list, const char *allowed, struct error *err);

/* `root_fd` is the folder that /sys and /dev are in. This returns the device's IOMMU group... */
int vfio_find_group(int root_fd, const char *address, struct error *err);
/* ...and so does this, if a jailed VMM can have it without getting a device that is not allowed. */
int vfio_examine(int root_fd, const char *address, const char *allowed, struct error *err);
/* All of such a VM's memory is pinned. */
int vfio_check_pinning(uint64_t memory_bytes, struct error *err);
uint64_t vfio_pinned_bytes(uint64_t memory_bytes);
