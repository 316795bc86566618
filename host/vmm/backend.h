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
    uint64_t tsc_khz;      /* a measurement, so set only in a shape that is started, and in no fingerprint */
    /* These too are in none: a template is saved before its guest is given any volume. */
    const struct mount_table *mounts; /* may be NULL */
    bool has_volume_devices;          /* or else only the drives, for devices that are plugged in later */
};

struct backend {
    const char *name;
    const struct program *program;
    bool uses_kvm;
    /* Adds the VMM's arguments, for the files and descriptors that its keeper provides. */
    void (*add_arguments)(const struct backend *backend, const struct shape *shape, struct arguments *args);
};

extern const struct backend qemu_kvm_backend, qemu_tcg_backend;

/* Picks the best one that a name ("auto", a family or a back end) stands for and that this machine can run.
 */
const struct backend *backend_choose(const char *name, struct error *err);
/* By its full name, whether or not this machine can run it; or NULL. */
const struct backend *backend_named(const char *name);

/* The CPU that its guests see. One that has started cannot move to another. */
const char *backend_cpu(const struct backend *backend, char text[static CPU_TEXT_BYTES]);

/* Fails, with the remedy, unless a jailed VMM can use KVM here. */
int kvm_check(struct error *err);
