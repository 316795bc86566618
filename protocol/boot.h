/* What a host and a guest agree on before there is a link. */
#pragma once

#include <stdint.h>

/* The serial numbers by which a guest finds the disks that kiln attached. */
#define IMAGE_SERIAL "kiln-image"
#define WRITABLE_SERIAL "kiln-disk"
#define VOLUME_SERIAL "kiln-volume-%zu" /* of its place among the sandbox's mounts, from 0 */

/* On the kernel's command line: kiln itself started this VM. */
#define STARTED_BY_KILN "kiln.owned"

/* Also there: it has a network card. */
#define ON_A_BRIDGE "kiln.bridged"

/* Also there: the VMM can give its disks no serial numbers, and has them in the order above. */
#define DISKS_IN_ORDER "kiln.ordered"

/* In gVisor these are in the supervisor's environment. Its stdin brings a descriptor for each connection. */
#define IN_GVISOR "KILN_GVISOR"
#define GVISOR_MEMORY_BYTES "KILN_MEMORY_BYTES"
#define GVISOR_DISK_BYTES "KILN_DISK_BYTES"
#define GVISOR_HAS_STACK "KILN_STACK"
/* And these are read-only files. */
#define GVISOR_FOLDER "/dev/.kiln"
#define GVISOR_SUPERVISOR GVISOR_FOLDER "/kiln-init"
#define GVISOR_STATX GVISOR_FOLDER "/kiln-statx.so"

/* What `kiln image bake` leaves in an image. */
#define BAKED_SUPERVISOR "/sbin/kiln-init"
#define BAKED_SERVICE "/etc/systemd/system/multi-user.target.wants/kiln-init.service"
#define BAKED_SECRET "/etc/kiln/secret"

/* The head of an image that is a stack of file systems, the lowest first. Numbers are little-endian. */
#define STACK_MAGIC "kilnstk1"
#define STACK_MAX_LAYERS 255
#define STACK_ALIGNMENT 4096

struct stack_head {
    char magic[8];
    uint64_t count;
    struct stack_layer {
        uint64_t offset, size_bytes; /* multiples of the alignment */
    } layers[STACK_MAX_LAYERS];
};

_Static_assert(sizeof(struct stack_head) == STACK_ALIGNMENT, "the first layer follows the head");
