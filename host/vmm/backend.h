/* The ways to run a VM. */
#pragma once

#include "host/keeper/arguments.h"
#include "host/keeper/programs.h"
#include <stdint.h>

/* The set of devices that a VM has. A snapshot loads only into the set that it was saved from, so a change to
 * that is a new version, and the earlier ones must stay available. */
#define MACHINE_VERSION 1
#define CPU_TEXT_BYTES 96

struct shape {
    uint64_t cpus, memory_bytes, disk_bytes;
    uint64_t disk_bytes_per_s, disk_ops_per_s; /* 0 for no limit */
    enum { START_FROM_KILNS_INITRAMFS, START_FROM_OWN_INITRD, START_FROM_DISK, START_FROM_STATE } start;
    bool has_tuned_kernel;
    const char *kernel_args;
    uint64_t card_address; /* random bits for its MAC address; 0 for no network card */
    const char *devices;   /* the host's PCI devices that it gets, as vfio.h lists them; may be NULL */
    uint64_t tsc_khz;      /* a measurement, so set only in a shape that is started, and in no fingerprint */
    /* These too are in none: a template is saved before its guest is given any volume. */
    const struct mount_table *mounts; /* may be NULL */
    bool has_volume_devices;          /* or else only the drives, for devices that are plugged in later */
};

/* What not every back end can do. */
enum ability {
    CAN_SAVE = 1 << 0,
    CAN_HAVE_VOLUMES = 1 << 1,
    CAN_PLUG_VOLUMES = 1 << 2, /* into a guest that was saved without them */
    CAN_JOIN_BRIDGE = 1 << 3,
    CAN_HAVE_DEVICES = 1 << 4,
    CAN_BOOT_ROOTFS = 1 << 5,
    CAN_BOOT_KERNEL = 1 << 6,
    CAN_TAKE_KERNEL_ARGS = 1 << 7,
    CAN_LIMIT_DISK_RATE = 1 << 8,
    CAN_HAVE_MANY_CPUS = 1 << 9,
};

#define MANY_CPUS 33

struct backend {
    const char *name;
    const char *driver; /* the keeper's */
    const char *helper; /* kiln's program that the keeper needs for it, or NULL */
    int (*find)(char path[static PATH_MAX], struct error *err); /* its own program */
    int (*check)(struct error *err); /* that this machine can run it; may be NULL */
    /* Adds the VMM's arguments, for the files and descriptors that its keeper provides. May be NULL. */
    void (*add_arguments)(const struct backend *backend, const struct shape *shape, struct arguments *args);
    const char *kernel_options; /* its own; NULL if it boots no kernel */

    bool uses_kvm;
    bool is_opt_in;          /* it is used only when it is named in full */
    unsigned lacks;          /* of enum ability */
    unsigned shuns;          /* and these it has only when it is named */
    bool is_dialled_plainly; /* its socket takes no CONNECT line */
    bool frames_tunnels;     /* as it cannot close one direction of a connection alone */
    bool saves_all_pages;    /* a save takes the guest's whole size from the host, used or not */
    /* For its cgroup. */
    unsigned memory_copies;    /* that the host may hold of the guest's */
    bool has_tasks_for_guests; /* each of the guest's threads is one on the host too */
};

extern const struct backend firecracker_backend, qemu_kvm_backend, qemu_tcg_backend, qemu_vhost_backend,
    gvisor_backend;

/* Picks the best one that a name ("auto", a family or a back end) stands for, that this machine can run, and
 * that has the abilities. NULL stands for $KILN_BACKEND, and else for "auto". */
const struct backend *backend_choose(const char *name, unsigned abilities, struct error *err);
/* Whether `name` can stand for that one. */
bool backend_is_allowed(const char *full_name, const char *name);
/* By its full name, whether or not this machine can run it; or NULL. */
const struct backend *backend_named(const char *name);
/* Fails with ENOTSUP, and names the first that it lacks. */
int backend_check_abilities(const struct backend *backend, unsigned abilities, struct error *err);
/* For one that turned out not to work here. If `name` leaves a choice, this process does not choose it again,
 * and this returns true. */
bool backend_pass_over(const struct backend *backend, const char *name);

/* The CPU that its guests see. One that has started cannot move to another. */
const char *backend_cpu(const struct backend *backend, char text[static CPU_TEXT_BYTES]);
/* The guest kernel's command line, which lives as long as `args`. */
const char *backend_kernel_line(const struct backend *backend, const struct shape *shape,
                                struct arguments *args);

/* Fails, with the remedy, unless a jailed VMM can use KVM here. */
int kvm_check(struct error *err);
