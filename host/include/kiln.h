/* libkiln: run untrusted code in microVMs, from a libuv loop.
 *
 * A broker holds sandboxes. A sandbox is one microVM, and holds jobs. A job is a command, a terminal, a
 * file operation, a watch or a stream of stats. A sandbox also runs cells of code, as a notebook does, and
 * can be paused, saved as a snapshot, and forked.
 *
 * Calls      A call that can fail returns 0, or -1 with *err filled; err may be NULL. All calls for one
 *            broker are made on its loop's thread.
 * Callbacks  run on the loop's thread, never from inside a kiln call, and may make any kiln call. Any may
 *            be NULL. What they are handed is valid until they return.
 * Ownership  Once a sandbox, job or cell has been made, its last callback (on_end, on_done) runs exactly
 *            once, and the handle is valid until that returns. There is nothing to free. A sandbox's jobs
 *            and cells are all done before its on_end.
 * Options    are copied, strings too. Set `size` to the struct's sizeof; zero or NULL selects a default.
 *            Structs only ever grow at the end.
 * Trust      Output, names, exit statuses and usage figures are the guest's word. Text in a kiln_error
 *            and the console are escaped, and safe to print.
 */
#ifndef KILN_H
#define KILN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define KILN_VERSION "0.1.0"

struct uv_loop_s;
typedef struct kiln_broker kiln_broker;
typedef struct kiln_sandbox kiln_sandbox;
typedef struct kiln_job kiln_job;
typedef struct kiln_cell kiln_cell;
typedef struct kiln_pool kiln_pool;
typedef struct kiln_forward kiln_forward;

typedef struct kiln_error {
    int code;          /* an errno value, or 0 for no error */
    char message[764]; /* what failed, and why */
    char remedy[256];  /* what to do about it; may be empty */
} kiln_error;

/* The version of the library in use, as KILN_VERSION is that of this header. */
const char *kiln_version(void);

/* ---- Broker ---- */

struct kiln_broker_options {
    size_t size;
    const char *home;    /* state; default: $KILN_HOME, else kiln in the XDG data folder */
    const char *images;  /* default: $KILN_IMAGES, else images in the home */
    const char *helpers; /* kiln's helper programs; default: $KILN_HELPERS, else beside the library */
    const char *cgroup;  /* a delegated cgroup v2 folder to put VMs under; default: $KILN_CGROUP, else none */
    /* kiln's guest kernel: "debian" or "tuned". Default: $KILN_KERNEL, else the tuned one if it is there. */
    const char *kernel;
    uint64_t template_bytes; /* disk for all templates; default: $KILN_TEMPLATE_MIB MiB, else 4 GiB */
    /* The PCI devices that sandboxes may be given, with commas between their addresses; default:
     * $KILN_DEVICES. */
    const char *devices;
};

/* `options` may be NULL. A broker with no sandboxes or pools does not keep the loop running. */
int kiln_broker_open(struct uv_loop_s *loop, const struct kiln_broker_options *options, kiln_broker **broker,
                     kiln_error *err);

/* Closes every pool and sandbox, and frees the broker once they have ended. Run the loop to let that finish.
 */
void kiln_broker_close(kiln_broker *broker);

/* The folders in use, as absolute paths that live as long as the broker. */
const char *kiln_broker_home(const kiln_broker *broker);
const char *kiln_broker_images(const kiln_broker *broker);
const char *kiln_broker_helpers(const kiln_broker *broker);

/* ---- The machine and its images. These calls block: make them before the loop runs. ---- */

enum kiln_health { KILN_HEALTHY, KILN_DEGRADED, KILN_BROKEN };

struct kiln_finding {
    const char *subject; /* such as "qemu", "kvm" or "jail" */
    enum kiln_health health;
    const char *detail;
    const char *remedy; /* may be empty */
};

typedef void (*kiln_finding_cb)(const struct kiln_finding *finding, void *data);

/* Checks what sandboxes need, calls back with each finding before it returns, and returns the worst. */
enum kiln_health kiln_broker_diagnose(kiln_broker *broker, kiln_finding_cb on_finding, void *data);

/* The full name of the back end that a `backend` option stands for here; or NULL, and why there is none. */
const char *kiln_backend_choose(const char *backend, kiln_error *err);

/* The name under which an image is kept: "code-interpreter" for E2B's "code-interpreter-v1", "base" for NULL,
 * and otherwise `image` itself. */
const char *kiln_image_name(const char *image);

/* Makes sure that an image (NULL for "base") and the guest kernel are there. What is missing is built if
 * kiln has a recipe for it, with progress written to `progress_fd` (-1 for none); else this fails with
 * ENOENT. Other processes that ask meanwhile wait for the same build. */
int kiln_image_prepare(kiln_broker *broker, const char *image, int progress_fd, kiln_error *err);

enum kiln_bake_flags {
    KILN_BAKE_SERVICE = 1 << 0, /* leave systemd as PID 1, and run the supervisor as one of its services */
};

struct kiln_bake_options {
    size_t size;
    const char *source;      /* a root folder, a tarball of one, or a raw disk image */
    const char *output;      /* default: the source is changed in place */
    const char *secret_file; /* holds what an attaching host must then know; default: none */
    uint64_t flags;          /* enum kiln_bake_flags */
};

/* Puts the supervisor into an image of your own, as its PID 1. Progress goes to `progress_fd` (-1 for none).
 */
int kiln_image_bake(kiln_broker *broker, const struct kiln_bake_options *options, int progress_fd,
                    kiln_error *err);

/* ---- Sandboxes ---- */

/* How a job or a sandbox ended. */
enum kiln_reason {
    KILN_EXITED,        /* a job exited or finished its work; a sandbox powered off as asked */
    KILN_SIGNALED,      /* a signal ended the job */
    KILN_TIMEOUT,       /* the hard timeout; for a sandbox, its guest did not confirm a kill in time */
    KILN_OUT_OF_MEMORY, /* the guest's kernel killed the job for memory */
    KILN_VM_LOST,       /* the VM died, fell silent or broke the protocol */
    KILN_CPU_TIME,      /* the job used up its CPU time */
    KILN_OUTPUT_LIMIT,  /* the job wrote more than it may */
    KILN_LIFETIME,      /* the sandbox's lifetime ran out */
    KILN_CANCELLED,     /* the caller ended it */
    KILN_FAILED,        /* it could not start, or a file operation failed */
};

/* "exited", "signaled", "timeout", "out_of_memory", "vm_lost" and so on. */
const char *kiln_reason_name(enum kiln_reason reason);

struct kiln_sandbox_end {
    enum kiln_reason reason;
    const kiln_error *error; /* NULL after KILN_EXITED and KILN_CANCELLED */
    const char *console;     /* the last lines of the guest's console and the VMM's log; may be empty */
};

/* Of data on the link. AUTO compresses where that pays, which it does on none of kiln's links today. */
enum kiln_compression { KILN_COMPRESS_AUTO, KILN_COMPRESS_NEVER, KILN_COMPRESS_ALWAYS };

enum kiln_sandbox_flags {
    /* Boot, using neither a pool nor a template. With a snapshot: boot from its disk, without its memory. */
    KILN_SANDBOX_COLD = 1 << 0,
    /* The snapshot is a paused sandbox, and this one goes on as that: it takes its id, and removes the
     * snapshot once it is ready. */
    KILN_SANDBOX_RESUME = 1 << 1,
    /* Once it is ready, the VM and its commands outlive this process, until kiln_sandbox_adopt finds them
     * again or the lifetime is over. */
    KILN_SANDBOX_DETACHED = 1 << 2,
    /* With KILN_SANDBOX_COLD: leave out the image's start command, which otherwise follows each boot. */
    KILN_SANDBOX_IDLE = 1 << 3,
};

#define KILN_MAX_MOUNTS 8

enum kiln_mount_flags {
    KILN_MOUNT_READ_ONLY = 1 << 0,
    /* For a short visit: a sandbox that needs the volume waits for this one to end, for up to its silence_ms,
     * and the volume can be removed. The caller watches its holders, and makes way. */
    KILN_MOUNT_YIELDS = 1 << 1,
};

struct kiln_mount {
    const char *volume; /* its name */
    const char *path;   /* in the guest: absolute, and neither in nor above another mount */
    uint64_t flags;     /* enum kiln_mount_flags */
};

struct kiln_sandbox_options {
    size_t size;
    const char *image; /* default: "base" */
    /* "auto" for the best microVM that works here and can do what these options ask, "qemu" for the better of
     * "qemu-kvm" and "qemu-tcg", or one of those, "firecracker", "qemu-vhost" or "gvisor". Default:
     * $KILN_BACKEND, else "auto". */
    const char *backend;

    uint64_t cpus;             /* default: 1 */
    uint64_t memory_bytes;     /* default: 512 MiB */
    uint64_t disk_bytes;       /* the writable layer; default: 4 GiB */
    uint64_t disk_bytes_per_s; /* default: no limit */
    uint64_t disk_ops_per_s;   /* default: no limit */

    uint64_t lifetime_ms; /* from now until the VM is ended; default: no limit */
    uint64_t grace_ms;    /* for the guest to confirm a kill or to power off; default: 10 s */
    /* For the guest to boot, to come back or to answer. Default: 60 s, and for a start that much for every
     * two sandboxes that the broker has on each of the host's CPUs. */
    uint64_t silence_ms;
    uint64_t compression; /* an enum kiln_compression */

    /* Your own image in place of `image`, and your own kernel. None of these files is changed. */
    const char *rootfs;      /* a raw disk image, a folder or a tarball; jobs default to root */
    const char *kernel;      /* needs a baked rootfs; default: kiln's, with which any rootfs works */
    const char *initrd;      /* for `kernel`, if that cannot mount its root alone */
    const char *kernel_args; /* added to its command line */

    void (*on_ready)(kiln_sandbox *sandbox, void *data);
    void (*on_end)(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end,
                   void *data); /* the VM is gone */
    void *data;

    const char *snapshot; /* start as a copy of this, in place of `image`; it fixes the sizes too */
    uint64_t flags;       /* enum kiln_sandbox_flags */

    /* If given, the end of the lifetime only calls this, and the sandbox runs on. From then until it is
     * paused or its lifetime is set, a detached one stands still whenever no process has it, and adopters
     * find its lifetime over. */
    void (*on_lifetime)(kiln_sandbox *sandbox, void *data);

    /* Gives the guest a network card on this bridge of the host's, to which no rule applies. Such a sandbox
     * always boots, and cannot be saved. Default: no card. */
    const char *bridge;

    const char *images; /* the folder that holds `image`, if that is not the broker's */

    /* Are mounted before the first job. A volume has one writer or any number of readers, and a sandbox that
     * cannot have it ends as KILN_FAILED, with EBUSY. The list ends with a NULL volume. Default: those of a
     * pause, or of a snapshot whose memory is restored; else none. */
    const struct kiln_mount *mounts;
    const char *volume_owner; /* as in kiln_volume_options */

    /* PCI devices of the host's for the guest alone, with commas between their addresses. The broker must
     * allow them. Such a sandbox always boots, and cannot be saved; it ends as KILN_FAILED, with EBUSY, if
     * another has one. */
    const char *devices;
};

/* Blocks to build what these options need, as kiln_image_prepare does. */
int kiln_sandbox_prepare(kiln_broker *broker, const struct kiln_sandbox_options *options, int progress_fd,
                         kiln_error *err);

/* Fills in the cpus, memory_bytes and disk_bytes that kiln_sandbox_create would give a sandbox of these
 * options, or refuses them as it would. */
int kiln_sandbox_measure(kiln_broker *broker, struct kiln_sandbox_options *options, kiln_error *err);

/* Starts a VM in the quickest way: from a pool, else from the template of its image and size, else by a boot
 * that leaves such a template. Bad options and a missing image are refused here, before anything starts. Jobs
 * may be made at once: they start, and their timeouts begin, when the sandbox is ready. `sandbox` may be
 * NULL.
 */
int kiln_sandbox_create(kiln_broker *broker, const struct kiln_sandbox_options *options,
                        kiln_sandbox **sandbox, kiln_error *err);

/* Blocks. Removes what dead processes have left in the home, and then calls back with the id of each detached
 * sandbox that runs there and that no process has. One whose keeper has not answered within 10 s is listed
 * too. */
int kiln_sandbox_list_detached(kiln_broker *broker, void (*on_id)(const char *id, void *data), void *data,
                               kiln_error *err);
/* Takes over a detached sandbox, with the times and callbacks of `options`; a lifetime of 0 keeps the one
 * that it has. From on_ready on, its commands can be adopted as inherited jobs. Their timeouts have run on.
 * Until then it takes no jobs. A failure, here or as KILN_FAILED in on_end, has ENOENT if the VM is gone.
 * With any other code the VM has been left alone: EBUSY if another broker has it, ETIMEDOUT if its keeper or
 * guest is silent. */
int kiln_sandbox_adopt(kiln_broker *broker, const char *id, const struct kiln_sandbox_options *options,
                       kiln_sandbox **sandbox, kiln_error *err);

struct kiln_attach_options {
    size_t size;
    const char *socket; /* the Unix socket of the VM's vsock device, which takes "CONNECT <port>"... */
    uint64_t cid;       /* ...or its CID, if the host kernel's vsock carries it */
    const char *secret; /* the text that was baked into the image; default: none */
    const char *user;   /* who runs jobs; default: root */

    uint64_t lifetime_ms, grace_ms, silence_ms, compression; /* as for a sandbox that is created */

    /* Stands in for the keeper: end the VM now. It runs at most once, before on_end: when the guest does not
     * confirm a kill, falls silent or breaks the protocol, when the lifetime is over, and on
     * kiln_sandbox_kill. The VM may be dead already. It never runs for one that was not reached. */
    void (*on_kill)(kiln_sandbox *sandbox, void *data);
    void (*on_ready)(kiln_sandbox *sandbox, void *data);
    void (*on_end)(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data);
    void *data;
};

/* Drives a VM that someone else started from a baked image. Such a VM has one driver at a time; a new one
 * ends the jobs that the one before it left running. */
int kiln_sandbox_attach(kiln_broker *broker, const struct kiln_attach_options *options,
                        kiln_sandbox **sandbox, kiln_error *err);

/* Lower-case letters and digits; also the host name of a guest that kiln started. */
const char *kiln_sandbox_id(const kiln_sandbox *sandbox);
/* What runs it: a back end's full name, or "attached". Until it is ready, "auto" may yet fall back on
 * another. */
const char *kiln_sandbox_backend(const kiln_sandbox *sandbox);
/* How it started, once it is ready: "boot", "template", "pool", "snapshot", "fork", "adopted" or "attached".
 */
const char *kiln_sandbox_origin(const kiln_sandbox *sandbox);
/* Its volumes, once it is ready. The list ends with a NULL volume, and lasts until its next resume. */
const struct kiln_mount *kiln_sandbox_mounts(const kiln_sandbox *sandbox);
/* Replaces the `data` that its callbacks get. */
void kiln_sandbox_set_data(kiln_sandbox *sandbox, void *data);

/* Sets the time left, from now; 0 lifts the limit. */
int kiln_sandbox_set_lifetime(kiln_sandbox *sandbox, uint64_t lifetime_ms, kiln_error *err);
/* Cancels the jobs and asks the guest to power off; kills the VM if it has not within the grace, and at once
 * if it is being saved. */
void kiln_sandbox_shutdown(kiln_sandbox *sandbox);
/* Cancels the jobs and kills the VM now. Of a paused sandbox, this and a shutdown remove the snapshot. A
 * guest that writes a volume first has the grace to write it out, and ends as KILN_TIMEOUT if it does not. */
void kiln_sandbox_kill(kiln_sandbox *sandbox);
/* Cancels the jobs and lets go. An attached VM runs on once it has confirmed that, and a paused sandbox stays
 * on disk. A detached one runs on with its commands, of which only the handles are cancelled, once a save
 * that is under way is done. Any other is killed. */
void kiln_sandbox_close(kiln_sandbox *sandbox);
/* Closes a detached sandbox, and has its VM and its lifetime stand still until it is adopted. It keeps its
 * memory and its disk, but not through a reboot of the host. This works where a pause does not. */
int kiln_sandbox_halt(kiln_sandbox *sandbox, kiln_error *err);

/* ---- Use of the host. None of this is the guest's word. ---- */

struct kiln_usage {
    size_t size;
    /* Tells its VM from those before a pause, and is the same after an adoption; 0 if it has had none. */
    uint64_t vm;
    /* Of all that VM's processes since it started, at the latest survey; in on_end, at its end. */
    uint64_t cpu_ms;
    /* On the connections that it has made through this handle, up to now; those to sandboxes left out. */
    uint64_t sent_bytes, received_bytes;
};

/* Set `size` first. */
void kiln_sandbox_usage(kiln_sandbox *sandbox, struct kiln_usage *usage);
/* Brings the CPU times of all the broker's sandboxes up to date, on one of libuv's threads. Unless it fails,
 * on_done runs once, on a later turn, and the broker must stay open until then. */
int kiln_broker_survey(kiln_broker *broker, void (*on_done)(void *data), void *data, kiln_error *err);

/* ---- Warm pools ---- */

struct kiln_pool_status {
    uint64_t ready, starting;
    uint64_t target;         /* what demand has made of the minimum and the maximum */
    const kiln_error *error; /* why the last refill failed, or NULL; the pool keeps trying */
};

struct kiln_pool_options {
    size_t size;
    /* Its image, back end, sizes and disk rates. kiln_sandbox_create takes from the pool when these match. */
    const struct kiln_sandbox_options *sandbox;
    uint64_t minimum;
    uint64_t maximum; /* default: the minimum, or 4 if that is more; at most 1,024 */
    uint64_t idle_ms; /* half of the VMs that nobody needed for this long are ended; default: 60 s */
    void (*on_change)(kiln_pool *pool, const struct kiln_pool_status *status, void *data);
    void *data;
};

/* Keeps VMs started and primed. Each serves one sandbox. A start that finds the pool empty makes it larger.
 */
int kiln_pool_open(kiln_broker *broker, const struct kiln_pool_options *options, kiln_pool **pool,
                   kiln_error *err);
/* Ends the VMs that wait in it. No callback follows. */
void kiln_pool_close(kiln_pool *pool);

/* ---- Snapshots. A sandbox that is ready takes one of these calls at a time, and gives EBUSY meanwhile. Its
 * jobs stand still while it is saved, and lose nothing. If saving fails, it runs on. ---- */

struct kiln_snapshot {
    const char *name;
    const char *sandbox_id; /* of the sandbox that was saved */
    const char *image;      /* its name; empty for a rootfs of your own */
    int64_t created_s;      /* since 1970 */
    uint64_t cpus, memory_bytes, disk_bytes;
    uint64_t stored_bytes; /* on the host's disk, without the image */
    bool is_pause;
    bool has_memory;         /* if not, the guest would not let itself be saved, and only its disk was */
    const kiln_error *error; /* in a listing: why this one cannot be read, and then only `name` is set */
};

/* Runs exactly once, before the sandbox's on_end, with one of `snapshot` and `error`. */
typedef void (*kiln_saved_cb)(kiln_sandbox *sandbox, const struct kiln_snapshot *snapshot,
                              const kiln_error *error, void *data);
typedef void (*kiln_sandbox_cb)(kiln_sandbox *sandbox, const kiln_error *error, void *data);

/* Saves memory, processes and disk under a name that is not taken: letters, digits, '.', '_' and '-'. Of a
 * sandbox that writes a volume, only its own disk is saved. */
int kiln_sandbox_snapshot(kiln_sandbox *sandbox, const char *name, kiln_saved_cb on_done, void *data,
                          kiln_error *err);

/* Saves it under its id, and ends its VM. The handle and its jobs stay, and their timeouts and its lifetime
 * stand still. Jobs that are made meanwhile wait. */
int kiln_sandbox_pause(kiln_sandbox *sandbox, kiln_saved_cb on_done, void *data, kiln_error *err);
/* As those two, with a NULL name for a pause, but only the disk is saved. It comes back by a boot. */
int kiln_sandbox_save_disk(kiln_sandbox *sandbox, const char *name, kiln_saved_cb on_done, void *data,
                           kiln_error *err);
/* If this fails the sandbox is still paused. `flags` may be KILN_SANDBOX_COLD, which a pause without memory
 * implies; the jobs then end as KILN_VM_LOST. */
int kiln_sandbox_resume(kiln_sandbox *sandbox, uint64_t flags, kiln_sandbox_cb on_done, void *data,
                        kiln_error *err);

/* Makes `count` copies, at most 256, and puts them in `copies`, which may be NULL. Each is a sandbox like any
 * other, with the source's sizes, and the times, callbacks and KILN_SANDBOX_DETACHED of `options`. If the
 * source cannot be saved they end as KILN_FAILED. One that writes a volume is refused, with EBUSY. */
int kiln_sandbox_fork(kiln_sandbox *sandbox, const struct kiln_sandbox_options *options, size_t count,
                      kiln_sandbox **copies, kiln_error *err);

/* These two block, and may be called from any thread. The listing calls back before it returns, in the order
 * of the names. */
int kiln_snapshot_list(kiln_broker *broker,
                       void (*on_snapshot)(const struct kiln_snapshot *snapshot, void *data), void *data,
                       kiln_error *err);
int kiln_snapshot_remove(kiln_broker *broker, const char *name, kiln_error *err);

/* ---- Volumes: disks that outlive sandboxes. These calls block, and may be made from any thread. ---- */

struct kiln_holder {
    const char *sandbox_id;
    uint64_t flags; /* enum kiln_mount_flags */
    bool is_paused; /* a paused sandbox keeps its volumes */
};

struct kiln_volume {
    const char *name;
    const char *id;     /* tells it from others that have had its name */
    const char *secret; /* random text that stays with it, for a server to make tokens of */
    int64_t created_s;  /* since 1970 */
    uint64_t size_bytes;
    uint64_t stored_bytes;             /* on the host's disk */
    const struct kiln_holder *holders; /* ends with a NULL id */
    const kiln_error *error; /* in a listing: why this one cannot be read, and then only `name` is set */
};

typedef void (*kiln_volume_cb)(const struct kiln_volume *volume, void *data);

struct kiln_volume_options {
    size_t size;
    const char *name;         /* letters, digits, '.', '_' and '-' */
    const char *owner;        /* each has names of its own; default: "default" */
    uint64_t size_bytes;      /* create: from 16 MiB to 1 TiB; default: 10 GiB */
    kiln_volume_cb on_volume; /* create, list: runs before the call returns */
    void *data;
};

/* Fails with EEXIST if the name is taken. */
int kiln_volume_create(kiln_broker *broker, const struct kiln_volume_options *options, kiln_error *err);
/* The owner's volumes, in the order of their names. With a name: that one, or else ENOENT. */
int kiln_volume_list(kiln_broker *broker, const struct kiln_volume_options *options, kiln_error *err);
/* With all that it holds. Fails with EBUSY while a sandbox has it. */
int kiln_volume_remove(kiln_broker *broker, const struct kiln_volume_options *options, kiln_error *err);

/* ---- Jobs ---- */

enum kiln_output { KILN_STDOUT = 1, KILN_STDERR = 2 };

struct kiln_result {
    enum kiln_reason reason;
    /* As a shell would give it: the command's own status, 126 or 127 if it could not be run, 128 + signal,
     * 124 for KILN_TIMEOUT and KILN_LIFETIME, and 125 for KILN_VM_LOST and KILN_FAILED. 0 only on success. */
    int exit_code;
    int signal;              /* the signal that ended it, or 0 */
    bool soft_timeout;       /* whether that fired */
    const kiln_error *error; /* in words; NULL if the job simply ran to its own end */
    uint64_t wall_ms;        /* on the host's clock */
    /* Totals for the job's whole process tree. After a hard timeout they date from just before it. */
    uint64_t cpu_ms, peak_memory_bytes, read_bytes, written_bytes, oom_kills;
    uint64_t dropped_bytes; /* output that was overwritten while detached */
};

typedef void (*kiln_job_cb)(kiln_job *job, void *data);
typedef void (*kiln_output_cb)(kiln_job *job, enum kiln_output from, const void *bytes, size_t len,
                               void *data);
typedef void (*kiln_done_cb)(kiln_job *job, const struct kiln_result *result, void *data);

enum kiln_job_flags {
    KILN_JOB_INPUT = 1 << 0,    /* stdin is fed by kiln_job_write; without this it is /dev/null */
    KILN_JOB_TERMINAL = 1 << 1, /* run on a terminal: implies input, and all output is KILN_STDOUT */
    KILN_JOB_CONFIRM =
        1 << 2, /* the guest keeps output and result until you confirm them; see kiln_job_confirm */
};

/* A secret that a program must hold itself. It is a file in the guest's memory that only the job's user can
 * read, and whose path is in the job's variable NAME_FILE. It is removed when the job or its time ends,
 * before the sandbox is saved, and 5 s after that has lost its broker. */
struct kiln_lease {
    const char *name, *value;
    uint64_t lease_ms; /* default: as long as the job */
};

struct kiln_job_options {
    size_t size;
    const char *const *argv; /* ends with NULL; argv[0] is looked up in the job's PATH */
    const char *const *env;  /* "NAME=value", ending with NULL; added to the image's */
    const char *workdir;     /* default: the image's, else the user's home */
    const char *user;        /* a name or UID, with an optional ":group"; default: the image's */
    uint64_t flags;          /* enum kiln_job_flags */
    uint32_t rows, columns;  /* of a terminal; default: 24 by 80 */

    uint64_t soft_timeout_ms; /* calls on_soft_timeout; default: none */
    uint64_t soft_signal;     /* is then sent to the job's process group; default: none */
    uint64_t timeout_ms;      /* ends the job on time, whatever the guest does; default: none */

    uint64_t cpu_time_ms;      /* default: no limit */
    uint64_t max_memory_bytes; /* default: what the sandbox has */
    uint64_t max_processes;    /* threads count too; default: one for each MiB of the sandbox's memory */
    uint64_t max_output_bytes; /* stdout and stderr together; default: no limit */

    kiln_job_cb on_start; /* the command is running, and kiln_job_pid is known */
    kiln_output_cb on_output;
    kiln_job_cb on_writable; /* there is room again after a short kiln_job_write */
    kiln_job_cb on_soft_timeout;
    kiln_done_cb on_done; /* follows the last output */
    void *data;

    const char *label; /* up to 64 KiB of your own, which whoever adopts the job can read; default: empty */
    /* Of each output, how much may be undelivered or unconfirmed before the command blocks. From 4 KiB to 8
     * MiB; default: 256 KiB. */
    uint64_t window_bytes;

    const struct kiln_lease *leases; /* ends with a NULL name; default: none */
};

/* Runs a command. Here and below, `job` may be NULL. */
int kiln_job_start(kiln_sandbox *sandbox, const struct kiln_job_options *options, kiln_job **job,
                   kiln_error *err);

/* In the guest; 0 until the job has started, and without on_start for up to 50 ms more. */
int kiln_job_pid(const kiln_job *job);
/* Its number in its sandbox, and in every copy of that. */
uint64_t kiln_job_id(const kiln_job *job);
const char *kiln_job_label(const kiln_job *job);
/* How many bytes of that output came before the next to be delivered, or in on_output, before those at hand.
 * Dropped bytes count. A job of an adopted sandbox may deliver again what an earlier process was given. */
uint64_t kiln_job_offset(const kiln_job *job, enum kiln_output output);

/* A copy of a sandbox inherits the commands that were running. They go on detached, with the time that they
 * had left, and keep their exit status until they are adopted. From on_ready on, this stores up to `most` of
 * their ids, and returns how many there are. */
size_t kiln_job_list_inherited(const kiln_sandbox *sandbox, uint64_t *ids, size_t most);
/* Attaches to one, with the callbacks, `data` and KILN_JOB_CONFIRM of `options`. Its output goes on from what
 * the source's caller had been given; adopt it in on_ready to miss none. */
int kiln_job_adopt(kiln_sandbox *sandbox, uint64_t id, const struct kiln_job_options *options, kiln_job **job,
                   kiln_error *err);

/* For a job with KILN_JOB_CONFIRM: says that its output before `offset` is safely stored, or not wanted.
 * Should this process die, whoever adopts the sandbox is given the rest again. */
void kiln_job_confirm(kiln_job *job, enum kiln_output output, uint64_t offset);
/* Says the same of its result and all its output, in on_done or later. Until then an adopter sees the job end
 * again, it counts among the sandbox's jobs, and a pause waits. Does nothing unless a job with that id is
 * done. */
void kiln_job_confirm_end(kiln_sandbox *sandbox, uint64_t id);

/* Queues input, and returns how much of it there was room for. Input that can no longer arrive, because it
 * was closed or the job has ended, is taken and discarded. */
size_t kiln_job_write(kiln_job *job, const void *bytes, size_t len);
/* Ends the input after what is queued. On a terminal this types the end-of-file character. */
void kiln_job_close_input(kiln_job *job);

/* Holds back one output's callbacks (for entries, changes and stats, those of KILN_STDOUT). A bounded
 * window fills, and then the job blocks in its write. Other outputs and jobs go on. If the sandbox ends, a
 * job that had exited delivers the rest, paused or not. */
void kiln_job_pause(kiln_job *job, enum kiln_output output);
void kiln_job_resume(kiln_job *job, enum kiln_output output);

/* Lets a command run with no reader: it never blocks, and the guest keeps only its latest output. That is
 * delivered on kiln_job_attach, or when the command ends. */
void kiln_job_detach(kiln_job *job);
void kiln_job_attach(kiln_job *job);

enum kiln_target {
    KILN_TO_PROCESS, /* the process that was started */
    KILN_TO_GROUP,   /* its process group, as Ctrl-C would reach */
    KILN_TO_TREE,    /* all that it ever started */
};

int kiln_job_signal(kiln_job *job, int signal, enum kiln_target target, kiln_error *err);
int kiln_job_resize(kiln_job *job, uint32_t rows, uint32_t columns, kiln_error *err);

/* Kills the job's tree and discards its further output. on_done follows without waiting for the guest. */
void kiln_job_cancel(kiln_job *job);

/* ---- Files. Each operation is a job; a failure is KILN_FAILED, with the errno in the error's code. ---- */

enum kiln_file_type { KILN_FILE = 1, KILN_FOLDER, KILN_SYMLINK, KILN_SPECIAL };

struct kiln_entry {
    const char *path;   /* absolute, in the guest; any bytes but NUL */
    const char *target; /* of a symlink, else empty */
    const char *owner, *group;
    enum kiln_file_type type;
    uint32_t mode; /* permission bits */
    uint32_t uid, gid;
    uint64_t size_bytes;
    int64_t modified_s; /* since 1970 */
    uint32_t modified_ns;

    /* Of what a symlink leads to in the end; 0 if to nothing, and for other types. */
    enum kiln_file_type target_type;
    uint32_t target_mode;
    /* "name=value" for each extended attribute of the prefix asked for, without that; ends with NULL. */
    const char *const *attributes;
};

enum kiln_change { KILN_CREATED = 1, KILN_WRITTEN, KILN_REMOVED, KILN_RENAMED, KILN_ATTRIBUTES };

enum kiln_file_flags {
    KILN_FILE_RECURSIVE = 1 << 0, /* remove, watch: all that is below the path too */
    /* These two are for volumes. */
    KILN_FILE_EXCLUSIVE = 1 << 1,  /* write: EEXIST if the path is taken */
    KILN_FILE_NO_PARENTS = 1 << 2, /* write, make_folder: ENOENT if the folder above is missing */
};

/* -1 leaves one as it is, or as it would be. */
struct kiln_permissions {
    int64_t uid, gid, mode;
};

struct kiln_file_options {
    size_t size;
    const char *path;       /* in the guest; a relative one, and ~, start at the user's home */
    const char *user;       /* who does it; default: the image's user */
    const char *other_path; /* move: the new path in the guest; put and get: the path on the host */
    uint64_t flags;         /* enum kiln_file_flags */
    uint64_t depth;         /* list: how many levels; default: 1 */
    /* read: default no limit. get: default four times the sandbox's disk; it also allows one entry for each
     * 4 KiB, and 1,024 more. */
    uint64_t max_bytes;
    uint64_t timeout_ms; /* default: none */

    kiln_job_cb on_start;     /* the path is open; for a watch, no later change will be missed */
    kiln_output_cb on_output; /* read */
    kiln_job_cb on_writable;  /* write */
    /* stat, list; and at the end of write, make_folder and move, for what they made */
    void (*on_entry)(kiln_job *job, const struct kiln_entry *entry, void *data);
    /* watch; the path is relative to the watched folder */
    void (*on_change)(kiln_job *job, enum kiln_change change, const char *path, void *data);
    kiln_done_cb on_done;
    void *data;

    /* Of the extended attributes that entries show and a write replaces, such as "user."; default: none. */
    const char *attribute_prefix;
    /* write: "name=value" without the prefix, ending with NULL; at most 4 KiB. NULL leaves the file none. */
    const char *const *attributes;
    /* watch: like on_change, with the entry as it is by then, or NULL if there is none */
    void (*on_changed_entry)(kiln_job *job, enum kiln_change change, const char *path,
                             const struct kiln_entry *entry, void *data);

    /* For read, write, stat, list, make_folder, remove and permit: the path of a volume's mount. The work is
     * then done as root, with the volume for "/", so that neither ".." nor a symlink leads out of it. A file
     * is replaced only by a whole one, and changes are synced before on_done. */
    const char *mount;
    /* There, for write, make_folder and permit. Parents that are made get the owner and the group. */
    const struct kiln_permissions *permissions;
};

typedef int kiln_file_call(kiln_sandbox *sandbox, const struct kiln_file_options *options, kiln_job **job,
                           kiln_error *err);

kiln_file_call kiln_file_read;  /* streams a file to on_output */
kiln_file_call kiln_file_write; /* makes parents; feed it with kiln_job_write, then kiln_job_close_input */
kiln_file_call kiln_file_stat;  /* does not follow a symlink at the path's end */
kiln_file_call kiln_file_list;
kiln_file_call kiln_file_make_folder; /* makes parents; EEXIST, after on_entry, if the path is taken */
kiln_file_call kiln_file_move;        /* makes parents */
kiln_file_call kiln_file_remove;
kiln_file_call kiln_file_watch;  /* runs until it is cancelled */
kiln_file_call kiln_file_permit; /* sets `permissions`, in a volume; on_entry follows */

/* Copy a file or a whole folder, with modes, times and symlinks, so that the destination path becomes the
 * copy. Parents are made, a folder merges into one that exists, and a file is replaced only by a whole one.
 * Sockets, pipes and devices are left out. Nothing is written outside the destination. */
kiln_file_call kiln_file_put; /* host to guest */
kiln_file_call kiln_file_get; /* guest to host; nothing is made set-id or writable by all */

/* The guest's halves of those two, for a caller that relays the bytes: a tree as docs/protocol.md has it. */
kiln_file_call kiln_file_pack;   /* streams it to on_output */
kiln_file_call kiln_file_unpack; /* feed it as for a write */

/* What images are built with. These move files with their owners, links and capabilities, as the members of
 * docs/protocol.md. Give root as the user. */
kiln_file_call kiln_file_gather;  /* streams what the path matches as a pattern; of a folder, its content */
kiln_file_call kiln_file_place;   /* feed it as for a write; the stream names its destinations */
kiln_file_call kiln_file_changes; /* kills all else in the guest, and streams how it differs from its image */

/* ---- Cells. A context is an interpreter that keeps its variables from one cell to the next, also through
 * pauses, snapshots, forks and adoption. It runs one cell at a time, and the others wait their turn. Each
 * language has a default context, whose id is the language's name, and whose interpreter starts when it is
 * first needed. ---- */

/* "python", "javascript", "typescript" or "bash" for that name in any case, or for "py", "js", "ts" or "sh";
 * the first for NULL; and otherwise NULL. */
const char *kiln_language_name(const char *language);

/* One way to show a value. "text", "html", "markdown", "svg", "latex" and "javascript" are text; "png",
 * "jpeg" and "pdf" are in base64; "json", "data" (a table's columns), "chart" and "extra" (other MIME types)
 * are JSON on one line. */
struct kiln_format {
    const char *name, *value;
};

struct kiln_display {
    bool is_main;                      /* the value of the cell's last expression */
    const struct kiln_format *formats; /* ends with a NULL name */
};

/* The value of that format, or NULL. */
const char *kiln_display_get(const struct kiln_display *display, const char *format);

struct kiln_cell_result {
    /* KILN_EXITED if the cell came to its end, by an exception too. KILN_TIMEOUT, KILN_OUTPUT_LIMIT or
     * KILN_CANCELLED if it was stopped. KILN_FAILED if it never ran. Else how its interpreter or VM ended. */
    enum kiln_reason reason;
    /* NULL only on success. Of the exception, or else kiln's own name and words for what happened. */
    const char *name, *value, *traceback;
    const kiln_error *error; /* NULL unless those are kiln's */
    bool lost_state;         /* the interpreter ended, and the context's variables with it */
    bool was_refused;        /* by the pre-check, so none of it ran */
    bool soft_timeout;       /* whether that fired */
    uint64_t count;          /* its number among the interpreter's cells, from 1; 0 if that is not known */
    uint64_t wall_ms;        /* from its turn on */
};

struct kiln_cell_options {
    size_t size;
    const char *code;       /* UTF-8; at most 16 MiB with the variables */
    const char *language;   /* runs it in that language's default context; default: Python's... */
    const char *context;    /* ...or in the one with this id */
    const char *const *env; /* "NAME=value" for this cell alone, ending with NULL */
    /* The same for good. A value is set once, so a later cell that gives it again leaves it as it finds it.
     */
    const char *const *lasting_env;

    /* Both count from the cell's turn on. Default: none. */
    uint64_t soft_timeout_ms; /* gives a notice */
    uint64_t timeout_ms;      /* interrupts the cell, as Ctrl-C would */
    uint64_t
        grace_ms; /* an interrupted cell that runs on for this long loses its interpreter; default: 10 s */
    uint64_t max_output_bytes; /* interrupts it too; displays count; default: no limit */

    /* The pre-check, for Python: a cell that imports one of these modules or calls one of these functions is
     * not run. Each list ends with NULL. This is a guard rail, which code can get around. */
    const char *const *refused_modules, *const *refused_calls;

    /* All text is UTF-8, in whole characters. What is printed may hold NULs. */
    void (*on_output)(kiln_cell *cell, enum kiln_output from, const char *text, size_t len, void *data);
    void (*on_display)(kiln_cell *cell, const struct kiln_display *display, void *data); /* up to 32 MiB */
    /* In words for the cell's author: the soft timeout has passed, or the context has lost its variables. */
    void (*on_notice)(kiln_cell *cell, const char *notice, void *data);
    void (*on_done)(kiln_cell *cell, const struct kiln_cell_result *result, void *data);
    void *data;
};

/* Fails with ENOENT if there is no such context, and with EAGAIN if 256 cells wait for it. `cell` may be
 * NULL.
 */
int kiln_cell_run(kiln_sandbox *sandbox, const struct kiln_cell_options *options, kiln_cell **cell,
                  kiln_error *err);
/* A number that no job or other cell of its sandbox has. */
uint64_t kiln_cell_id(const kiln_cell *cell);
/* Holds back its output and displays, as kiln_job_pause does, until it is resumed or interrupted. */
void kiln_cell_pause(kiln_cell *cell);
void kiln_cell_resume(kiln_cell *cell);
/* Takes it out of the queue, or interrupts it as a timeout does. on_done follows within the grace. */
void kiln_cell_cancel(kiln_cell *cell);

struct kiln_context {
    const char *id, *language, *workdir;
};

/* Runs exactly once, before the sandbox's on_end: when the interpreter has started, or with `error`. */
typedef void (*kiln_context_cb)(kiln_sandbox *sandbox, const struct kiln_context *context,
                                const kiln_error *error, void *data);

struct kiln_context_options {
    size_t size;
    const char *language;       /* default: "python" */
    const char *workdir, *user; /* as for a job */
    kiln_context_cb on_done;    /* after an error there is no such context */
    void *data;
};

/* A sandbox may have 128 contexts. */
int kiln_context_create(kiln_sandbox *sandbox, const struct kiln_context_options *options, kiln_error *err);
/* Calls back with each, before it returns. Those that a sandbox inherits are there from on_ready on. A
 * `workdir` is empty if it is the default, and no interpreter has told what that is. */
void kiln_context_list(const kiln_sandbox *sandbox,
                       void (*on_context)(const struct kiln_context *context, void *data), void *data);
/* These kill its interpreter with all that it started, and cancel its cells. A default context stays listed.
 */
int kiln_context_restart(kiln_sandbox *sandbox, const char *id, kiln_context_cb on_done, void *data,
                         kiln_error *err);
int kiln_context_remove(kiln_sandbox *sandbox, const char *id, kiln_error *err);

/* ---- The network. A guest's TCP connections and DNS questions are caught inside it, and the host decides,
 * resolves and dials. Every sandbox begins with nothing allowed, copies and adopted ones too: set its network
 * right after the call that made it. Open connections end when it is saved or let go of. ---- */

/* Each list ends with NULL, and has at most 1,024 rules. A rule is one of these, with an optional ":PORT" or
 * ":FIRST-LAST":
 *
 *   pypi.org, *.example.com        a name, or all names below a domain
 *   192.0.2.7, [2001:db8::]/32     an address or a CIDR range; brackets are needed only before a port
 *   pypi, npm, debian, github      the hosts that these services need; takes no port
 *   *                              the whole public internet; 0.0.0.0/0 and ::/0 mean the same
 *   ID.sandbox, *.sandbox          the ports of another sandbox; see may_reach
 */
struct kiln_rules {
    const char *const *allow;
    const char *const *deny; /* addresses, ranges or "*", taken out of what "*" allows; any other rule wins */
};

/* Fails, with words for whoever typed it, on the first rule that is not well formed. */
int kiln_rules_check(const struct kiln_rules *rules, kiln_error *err);

enum kiln_passage {
    KILN_CONNECTED,
    KILN_DISCONNECTED, /* follows each KILN_CONNECTED, with its id */
    KILN_REFUSED,      /* by the rules or a limit; also before a KILN_DISCONNECTED that they caused */
    KILN_UNREACHABLE,  /* it was allowed, but could not be resolved or dialled */
};

struct kiln_connection {
    enum kiln_passage passage;
    uint64_t id;
    const char *host;    /* the name or the address that the guest asked for; safe to print */
    const char *address; /* that the host dialled or would not dial; may be empty */
    uint32_t port;       /* 0 for a name that was only looked up */
    /* Why it was refused, unreachable or cut; NULL otherwise. EACCES stands for the rules. */
    const kiln_error *error;
    const char *rule;    /* one that would have allowed it; may be empty */
    bool needs_operator; /* that rule is missing from the ceiling, if there is one */
    uint64_t sent_bytes, received_bytes, wall_ms;
    uint64_t unreported; /* attempts before this one that were refused unseen, for coming too fast */
};

struct kiln_network_options {
    size_t size;
    struct kiln_rules rules;
    /* The operator's rules, if `rules` are someone else's. A connection must then pass both, and "*" in
     * `rules` stands for all that these allow. Loopback, private, link-local and metadata addresses and the
     * host's own are refused, even for a name that is allowed, unless the operator's rules name them. */
    const struct kiln_rules *ceiling;
    uint64_t own_port; /* on the host's own addresses, only an operator's rule with this very port opens it */

    const char *resolver; /* "ADDRESS[:PORT]"; default: the host's */
    const char *proxy;    /* "http://" or "socks5://", then "[USER:PASSWORD@]HOST:PORT"; default: none */

    uint64_t max_connections; /* open at once; default: 256; at most 768 */
    uint64_t max_bytes;       /* both ways, since the handle was made; default: no limit */

    /* Whether this sandbox may reach that one, of the same broker, if a rule allows it. Default: no. */
    bool (*may_reach)(kiln_sandbox *sandbox, kiln_sandbox *other, void *data);
    void (*on_connection)(kiln_sandbox *sandbox, const struct kiln_connection *connection, void *data);
    void *data; /* must last until the sandbox's on_end, or the next kiln_network_set */
};

/* Fails as kiln_network_set would, with no sandbox. */
int kiln_network_check(const struct kiln_network_options *options, kiln_error *err);
/* Replaces the sandbox's network settings, at any time, and closes the connections that they forbid. If this
 * fails, the earlier ones stay. */
int kiln_network_set(kiln_sandbox *sandbox, const struct kiln_network_options *options, kiln_error *err);

/* Runs exactly once, before the sandbox's on_end: with a non-blocking stream socket that is yours to close,
 * or with -1 and `error`. ECONNREFUSED means that nothing listens there. */
typedef void (*kiln_port_cb)(kiln_sandbox *sandbox, int fd, const kiln_error *error, void *data);

/* Connects to a TCP port on the guest's 127.0.0.1, or else on its ::1. This needs no rule. A sandbox takes
 * 256 such connections at a time, and gives EAGAIN beyond that. */
int kiln_port_connect(kiln_sandbox *sandbox, uint32_t port, kiln_port_cb on_done, void *data,
                      kiln_error *err);

/* Listens on the host, and carries each connection to that port. `address` is "IP:PORT", where port 0 takes a
 * free one; default: "127.0.0.1:0". The handle is valid until it is closed or the sandbox's on_end. */
int kiln_forward_open(kiln_sandbox *sandbox, uint32_t port, const char *address, kiln_forward **forward,
                      kiln_error *err);
uint32_t kiln_forward_port(const kiln_forward *forward); /* on the host */
void kiln_forward_close(kiln_forward *forward);

/* ---- Secrets that the guest never holds. The host puts them into the headers of requests to the hosts that
 * they are bound to, over HTTPS too. The network's rules must allow those hosts as well. ---- */

/* What stands for a secret in a header. */
#define KILN_PLACEHOLDER(name) "${e2b.secrets." name "}"

struct kiln_secret {
    const char *name, *value;
    /* Names or "*.domain", with an optional ":PORT", ending with NULL. The guest's placeholders are filled in
     * for these alone: with no port, with 443 or 8443, or after "https://", only over HTTPS. May be NULL for
     * a secret that only `headers` use. */
    const char *const *hosts;
};

/* A header that every request to a host gets, in place of the guest's. Its value may hold placeholders. Of
 * the hosts that match a request, only the narrowest counts. */
struct kiln_header {
    const char *host, *name, *value;
};

struct kiln_secrets_options {
    size_t size;
    const struct kiln_secret *secrets; /* ends with a NULL name */
    const struct kiln_header *headers; /* ends with a NULL host */
    const char *authority; /* a PEM file of certificates to trust in servers, beside the system's */
    /* Secret text from which the sandbox's own certificate authority is derived. Give the same after an
     * adoption or a resume, so that programs that are running still trust it. Default: random. */
    const char *seed;
};

/* Replaces the sandbox's secrets and headers, at any time, and closes the connections to hosts that are or
 * were bound. Jobs that are made after this trust its authority. Like the network, they are not saved, and no
 * copy inherits them. */
int kiln_secrets_set(kiln_sandbox *sandbox, const struct kiln_secrets_options *options, kiln_error *err);

/* ---- Stats ---- */

struct kiln_stats {
    uint64_t uptime_ms;
    uint64_t cpus;
    uint64_t cpu_ms;    /* busy time of all CPUs since boot */
    double cpu_percent; /* since the last sample; 100 is all CPUs busy */
    uint64_t memory_total_bytes, memory_used_bytes, memory_cache_bytes;
    uint64_t disk_total_bytes, disk_used_bytes;
    uint64_t read_bytes, written_bytes; /* all disks, since boot */
};

struct kiln_stats_options {
    size_t size;
    uint64_t interval_ms; /* default: 1 s; at least 10 ms */
    void (*on_stats)(kiln_job *job, const struct kiln_stats *stats, void *data);
    kiln_done_cb on_done;
    void *data;
};

/* Streams samples for the whole VM, the first at once, until the job is cancelled. */
int kiln_stats_watch(kiln_sandbox *sandbox, const struct kiln_stats_options *options, kiln_job **job,
                     kiln_error *err);

/* ---- Tracing. All of it is the guest's word, which a job with root can silence or forge. ---- */

enum kiln_deed { KILN_PROCESS_STARTED = 1, KILN_FILE_CHANGED, KILN_DEEDS_MISSED };

struct kiln_trace {
    enum kiln_deed deed;
    uint32_t pid;
    const char *path;        /* the program, or the file; empty if it was gone too soon */
    const char *const *argv; /* of a process, as far as it could be read; ends with NULL */
};

struct kiln_trace_options {
    size_t size;
    kiln_job_cb on_start; /* no later deed will be missed unsaid */
    void (*on_trace)(kiln_job *job, const struct kiln_trace *trace, void *data);
    kiln_done_cb on_done;
    void *data;
};

/* Streams the programs that are started and the files that are written in the VM, until it is cancelled. */
int kiln_trace_watch(kiln_sandbox *sandbox, const struct kiln_trace_options *options, kiln_job **job,
                     kiln_error *err);

/* ---- Without an event loop. A kiln_sync is one sandbox with a private loop; each call blocks until it is
 * done. One thread may use it at a time, and different ones are independent. ---- */

typedef struct kiln_sync kiln_sync;

/* What a command left. It is valid until the next call on its kiln_sync. */
struct kiln_capture {
    const struct kiln_result *result;
    const char *out, *err; /* stdout and stderr, each followed by a NUL */
    size_t out_len, err_len;
};

/* Builds the image if it has to, and returns when the VM is ready. Either options may be NULL, and their
 * callbacks are not used. */
int kiln_sync_open(const struct kiln_broker_options *where, const struct kiln_sandbox_options *options,
                   kiln_sync **sync, kiln_error *err);
int kiln_sync_attach(const struct kiln_attach_options *options, kiln_sync **sync,
                     kiln_error *err); /* uses on_kill */

/* Runs a command with `input` as all of its stdin. This succeeds however the command ends: see the capture's
 * result. Callbacks are not used, and max_output_bytes defaults to 64 MiB. */
int kiln_sync_run(kiln_sync *sync, const struct kiln_job_options *options, const void *input,
                  size_t input_len, const struct kiln_capture **capture, kiln_error *err);
/* Runs a line with /bin/sh -c. A timeout of 0 is none. */
int kiln_sync_shell(kiln_sync *sync, const char *line, uint64_t timeout_ms,
                    const struct kiln_capture **capture, kiln_error *err);

/* Runs a cell. Its callbacks run before this returns, which it does with 0 however the cell ends. `result`
 * may be NULL, and is valid as a capture is. */
int kiln_sync_cell(kiln_sync *sync, const struct kiln_cell_options *options,
                   const struct kiln_cell_result **result, kiln_error *err);

/* As kiln_file_put and kiln_file_get. */
int kiln_sync_put(kiln_sync *sync, const char *host_path, const char *guest_path, uint64_t timeout_ms,
                  kiln_error *err);
int kiln_sync_get(kiln_sync *sync, const char *guest_path, const char *host_path, uint64_t timeout_ms,
                  kiln_error *err);

/* As kiln_network_set and kiln_secrets_set. Traffic moves, and callbacks run, only during a call. */
int kiln_sync_network(kiln_sync *sync, const struct kiln_network_options *options, kiln_error *err);
int kiln_sync_secrets(kiln_sync *sync, const struct kiln_secrets_options *options, kiln_error *err);

/* As kiln_sandbox_snapshot. kiln_sync_open starts from one when its options name it. */
int kiln_sync_snapshot(kiln_sync *sync, const char *name, kiln_error *err);

/* Closes the sandbox, waits until it has ended, and frees everything. NULL is allowed. */
void kiln_sync_close(kiln_sync *sync);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
