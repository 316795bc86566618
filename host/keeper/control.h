/* What a broker and a keeper say to each other, and what the VMM finds in its jail. Both come from one
 * build, so none of this is a public interface. The broker stops a VM by closing its side. */
#pragma once

#include "protocol/frame.h"

#define CONTROL_FD 3
#define LINK_SOCKET "link.sock" /* in the sandbox's folder */
#define CONSOLE_BYTES (16 * KIB)

/* Descriptors that the VMM inherits. */
enum { VMM_VSOCK_FD = 3, VMM_RAM_FD, VMM_DISK_FD, VMM_INITRAMFS_FD };
/* Read-only files in the VMM's jail. */
#define VMM_KERNEL_PATH "/kiln/kernel"
#define VMM_IMAGE_PATH "/kiln/image"
#define VMM_INITRD_PATH "/kiln/initrd"

enum control_type {
    CONTROL_UNKNOWN,
    CONTROL_PLAN,
    CONTROL_LIFETIME,
    CONTROL_RUNNING,
    CONTROL_ENDED,
    CONTROL_COUNT
};

struct plan {
    const char *sandboxes, *id; /* the sandbox's folder is <sandboxes>/<id> */
    bool sweep;                 /* first remove the folders that no keeper holds */
    const char *init, *device;  /* kiln-init and kiln-vsock */
    const char *kernel, *image;
    const char *modules, *initrd; /* for kiln's initramfs, or the user's own; either or both may be empty */
    const char *converter;        /* if given, the image may not be a disk yet */
    const char *cgroup;
    const char *const *vmm; /* its command line */
    bool uses_kvm;
    uint64_t cpus, memory_bytes, disk_bytes, lifetime_ms;
};

struct lifetime {
    uint64_t left_ms; /* 0 for no limit */
};

enum ending { ENDING_STOPPED, ENDING_LIFETIME, ENDING_POWERED_OFF, ENDING_FAULT };

/* Sent once the VM's processes and files are gone. */
struct ended {
    uint64_t ending, error;
    const char *message, *remedy;
    struct bytes console;
};

struct control {
    FRAME_HEAD;
    union {
        struct plan plan;
        struct lifetime lifetime;
        struct ended ended;
    };
};

extern const struct vocabulary control_vocabulary;
