/* What a broker and a keeper say to each other, and what the VMM finds in its jail. The broker stops a VM
 * by closing its side, and a detached one by an order.
 *
 * An adopted keeper may be of an earlier build. So the numbers and the fields' names here stay as they are,
 * and a change that the other side cannot ignore, here or in what is held, takes a new version. */
#pragma once

#include "host/disk/manifest.h"

#define CONTROL_VERSION 1
#define CONTROL_FD 3
#define LINK_SOCKET "link.sock" /* these two are in the sandbox's folder */
#define KEEPER_SOCKET "keeper.sock"
#define CONSOLE_BYTES (16 * KIB)

/* Descriptors that the VMM inherits. */
enum {
    VMM_VSOCK_FD = 3,
    VMM_RAM_FD,
    VMM_DISK_FD,
    VMM_INITRAMFS_FD,
    VMM_MONITOR_FD,
    VMM_CARD_FD,
    VMM_FIRST_VOLUME_FD, /* for those that it writes */
    VMM_STATE_FD =
        VMM_FIRST_VOLUME_FD + 8, /* a file for its devices' state, if that cannot go through a socket */
};
/* And those of kiln-gvisor, which takes the plan and reports as a keeper does. */
enum { GVISOR_LISTENER_FD = CONTROL_FD + 1, GVISOR_CGROUP_FD };
/* Read-only files in the VMM's jail. */
#define VMM_KERNEL_PATH "/kiln/kernel"
#define VMM_IMAGE_PATH "/kiln/image"
#define VMM_INITRD_PATH "/kiln/initrd"
#define VMM_VOLUME_PATH "/kiln/volume-%zu"
#define VMM_MEMORY_PATH "/kiln/memory"     /* a snapshot's, to map copy-on-write */
#define VMM_DEVICE_PATH "/kiln/devices/%s" /* a PCI device's folder in sysfs */
/* Where Firecracker makes its sockets. */
#define VMM_SOCKETS_PATH "/kiln-sockets"
#define VMM_API_SOCKET "api.sock"
#define VHOST_VSOCK_NODE "/dev/vhost-vsock"
/* The names of the vsock device, which a VM has to do without while it is saved or restored. */
#define VMM_LINK_DRIVER "vhost-user-vsock-pci"
#define VMM_LINK_ID "link"
#define VMM_LINK_SOCKET "vsock"
/* A volume's device has a PCI slot of its own, so that it is the same whether it was there from the start or
 * plugged in later. */
#define VMM_VOLUME_DRIVER "virtio-blk-pci"
#define VMM_VOLUME_DRIVE "volume-%zu"
#define VMM_FIRST_VOLUME_SLOT 16

#define VMM_MEMORY_BYTES (512 * MIB) /* beyond the guest's RAM; half is for translated code */
#define VMM_THREADS 128              /* beyond the vCPUs */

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
    CONTROL_HOLD,     /* to it: for the next broker; and from it, between its answer and running */
    CONTROL_DETACH,   /* to it: as ready, and the VM outlives its broker from now on */
    CONTROL_KILL,     /* to it */
    CONTROL_KNOCK,    /* to its socket, first */
    CONTROL_ANSWER,   /* from it. It then hangs up, unless the visitor has become its broker. */
    CONTROL_PLUG,     /* to it, if its plan has volumes: the guest is to get them now */
    CONTROL_HALT,     /* to it: once this broker has left, the VM stands still until the next comes */
    CONTROL_GO_ON,    /* to it: the adoption of a halted VM has succeeded, so that is not owed any more */
    CONTROL_COUNT
};

struct plan {
    const char *sandboxes, *id; /* the sandbox's folder is <sandboxes>/<id> */
    bool sweep;                 /* first remove the folders that no keeper holds */
    const char *driver;
    const char *init, *device; /* kiln-init, and the back end's helper */
    const char *kernel, *image;
    const char *modules, *initrd; /* for kiln's initramfs, or the user's own; either or both may be empty */
    const char *converter;        /* if given, the image may not be a disk yet */
    const char *cgroup, *bridge;
    const char *const *vmm, *const *restoring_vmm; /* its command lines, for a boot and for a restore */
    bool uses_kvm, is_background;
    uint64_t cpus, memory_bytes, disk_bytes, lifetime_ms;
    uint64_t disk_bytes_per_s, disk_ops_per_s;
    uint64_t max_host_bytes, max_host_tasks; /* for all of its processes on the host; 0 for QEMU's */
    const char *kernel_line, *devices;
    const char *memories, *unpacked; /* folders for what copies of a snapshot share, and for gVisor's roots */
    uint64_t patience_ms;            /* for each thing that the VMM or the guest is asked to do */

    const char *snapshots, *templates; /* the two shelves */
    /* If given, the VM is restored from this template, or else boots and may be told to become it. */
    const char *template;
    uint64_t fingerprint, template_quota_bytes;
    uint64_t maker_patience_ms; /* for another VM that is making it */
    bool distrusts_template;
    /* If given, the folder that the VM is restored from, or with `is_cold` just its disk. */
    const char *snapshot;
    bool is_cold, consumes_snapshot;

    bool has_volume_devices;      /* on the VMM's command lines, so that none is left to plug in */
    const char *volumes, *mounts; /* their shelf, and a mount table as text; the latter may be empty */
};

struct running {
    bool is_from_template, makes_template, was_halted;
    uint64_t cid; /* of a guest that is reached through the kernel's vsock */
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
    uint64_t left_ms;  /* 0 for no limit */
    bool stands_still; /* for a pause */
    bool halts;        /* its end is the broker's business, and without one the VM is stopped, not ended */
};

struct hold {
    uint64_t key, last_job_id;
    struct bytes bytes; /* none to drop the entry */
};

struct knock {
    uint64_t version;
    bool adopts;
};

struct answer {
    uint64_t version;
    bool is_taken;
    uint64_t life_left_ms; /* 0 for no limit */
    uint64_t last_job_id;
};

enum ending { ENDING_STOPPED, ENDING_LIFETIME, ENDING_POWERED_OFF, ENDING_FAULT, ENDING_PAUSED };

/* Sent once the VM's processes and files are gone. */
struct ended {
    uint64_t ending, error;
    const char *message, *remedy;
    struct bytes console;
    bool is_from_template;
    uint64_t cpu_ms; /* of all the VM's processes */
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
        struct hold hold;
        struct knock knock;
        struct answer answer;
    };
};

extern const struct vocabulary control_vocabulary;

/* These two block, and fail with errno: ECONNRESET or EPIPE if the other side has gone. */
int control_send(int fd, const struct control *message);
/* What follows the message is left in `in`. */
int control_await(int fd, unsigned patience_s, struct buffer *in, struct frame_reader *reader,
                  struct control *message);
