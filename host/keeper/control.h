/* What a broker and a keeper say to each other, and what the VMM finds in its jail. Both come from one
 * build, so none of this is a public interface. The broker stops a VM by closing its side. */
#pragma once

#include "host/disk/manifest.h"

#define CONTROL_FD 3
#define LINK_SOCKET "link.sock" /* in the sandbox's folder */
#define CONSOLE_BYTES (16 * KIB)

/* Descriptors that the VMM inherits. */
enum { VMM_VSOCK_FD = 3, VMM_RAM_FD, VMM_DISK_FD, VMM_INITRAMFS_FD, VMM_MONITOR_FD };
/* Read-only files in the VMM's jail. */
#define VMM_KERNEL_PATH "/kiln/kernel"
#define VMM_IMAGE_PATH "/kiln/image"
#define VMM_INITRD_PATH "/kiln/initrd"
/* The names of the vsock device, which a VM has to do without while it is saved or restored. */
#define VMM_LINK_DRIVER "vhost-user-vsock-pci"
#define VMM_LINK_ID "link"
#define VMM_LINK_SOCKET "vsock"

#define SESSION_PIECE_BYTES (64 * KIB)
#define COLD_REMEDY "boot from its disk alone, with --cold or KILN_SANDBOX_COLD"

enum control_type {
    CONTROL_UNKNOWN,
    CONTROL_PLAN,     /* to the keeper, first */
    CONTROL_LIFETIME, /* to it */
    CONTROL_RUNNING,  /* from it: the link can be dialled; also after a save, before that is written out */
    CONTROL_ENDED,    /* from it, last */
    CONTROL_SESSION,  /* either way, before a save or the first running: a piece of the broker's own state */
    CONTROL_SAVE,     /* to it */
    CONTROL_SAVED,    /* from it, as the answer. Unless a pause has succeeded, the VM is running. */
    CONTROL_READY,    /* to it: the guest has answered, and what it started from is not needed any more */
    CONTROL_PROMOTE,  /* to it: the VM is no longer in the background */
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
    const char *const *vmm, *const *restoring_vmm; /* its command lines, for a boot and for a restore */
    bool uses_kvm, is_background;
    uint64_t cpus, memory_bytes, disk_bytes, lifetime_ms;
    uint64_t patience_ms; /* for each thing that the VMM or the guest is asked to do */

    const char *snapshots, *templates; /* the two shelves */
    /* If given, the VM is restored from this template, or else boots and may be told to become it. */
    const char *template;
    uint64_t fingerprint, template_quota_bytes;
    bool distrusts_template;
    /* If given, the folder that the VM is restored from, or with `is_cold` just its disk. */
    const char *snapshot;
    bool is_cold, consumes_snapshot;
};

struct running {
    bool is_from_template, makes_template;
};

enum purpose { FOR_TEMPLATE, FOR_SNAPSHOT, FOR_PAUSE, FOR_FORK };

struct save {
    struct manifest manifest; /* first, so that its fields serve; the keeper fills in what only it knows */
    uint64_t purpose;
    const char *name; /* on its shelf; for a fork, a folder beside the sandbox's, which the broker removes */
    const char *settings; /* the image's */
    uint64_t patience_ms;
    bool is_image_lent; /* by a source whose rootfs may be the user's own file */
};

struct saved {
    uint64_t error; /* 0 for success */
    const char *message, *remedy;
    uint64_t stored_bytes;
    bool has_memory;
};

struct lifetime {
    uint64_t left_ms; /* 0 for no limit */
};

enum ending { ENDING_STOPPED, ENDING_LIFETIME, ENDING_POWERED_OFF, ENDING_FAULT, ENDING_PAUSED };

/* Sent once the VM's processes and files are gone. */
struct ended {
    uint64_t ending, error;
    const char *message, *remedy;
    struct bytes console;
    bool is_from_template;
};

struct piece {
    struct bytes bytes;
};

struct control {
    FRAME_HEAD;
    union {
        struct plan plan;
        struct lifetime lifetime;
        struct running running;
        struct ended ended;
        struct piece session;
        struct save save;
        struct saved saved;
    };
};

extern const struct vocabulary control_vocabulary;
