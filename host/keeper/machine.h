/* One VM on the host: its folder, its files and its processes. */
#pragma once

#include "host/disk/folder.h"
#include "host/keeper/console.h"
#include "host/keeper/driver.h"
#include "host/keeper/jail.h"

struct machine {
    const struct plan *plan;
    const struct driver *driver;
    struct folder folder;
    struct console console;
    char image[PATH_MAX];
    bool is_users_image;   /* the very file that the user gave as a rootfs */
    char memory[PATH_MAX]; /* the file that the VMM maps privately; or empty */
    int ram_fd, disk_fd, image_fd, cgroup_fd, door_fd, log_fd;
    struct volumes *volumes;   /* NULL if it has none */
    pid_t vmm, device, mender; /* 0 when not running; the last replays a volume's journal */
    int mender_status;

    uint64_t patience_ms;
    /* The driver sets these. */
    char version[48];
    int news_fd; /* -1 for none */
    uint32_t cid;
    bool is_stopped;
};

/* Makes its folder, and its memory and disk, both empty, and takes its volumes. Stop the machine even if this
 * fails. */
int machine_open(struct machine *machine, const struct plan *plan, struct error *err);
/* Whether the image's name leads to no other file than the one that was opened. */
bool machine_has_its_image(const struct machine *machine);
/* Reaps what has ended. Returns 1 if the VM is still there, 0 if it has powered off or reset, else -1. */
int machine_check(struct machine *machine, struct error *err);
/* Returns once no process or file of it is left. The console stays readable. */
void machine_stop(struct machine *machine);

/* ---- For drivers ---- */

/* Returns a socket that listens in its folder. */
int machine_listen(const struct machine *machine, const char *name, struct error *err);
/* Adds all that any VMM needs to a jail, and starts that. */
int machine_start_vmm(struct machine *machine, struct jail *jail, bool boots, struct error *err);
