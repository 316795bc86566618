/* A sandbox: one VM, the link to it, and its jobs.
 *
 * It ends when the caller kills it or shuts it down, when its lifetime is over, when the VM dies, when the
 * guest is silent or breaks the protocol, or when a kill is not confirmed. The first of these gives the
 * reason. on_end follows once the keeper has gone and every job is done. */
#pragma once

#include "host/broker/broker.h"
#include "host/broker/kept.h"
#include "host/broker/link.h"
#include "host/broker/saving.h"
#include "host/broker/volumes/mounting.h"

#define SANDBOX_ID_LEN 16

/* Whoever has the VM in hand: its keeper, or the caller that attached to it. */
struct owner {
    void (*kill)(kiln_sandbox *sandbox); /* is_gone follows, on a later turn */
    void (*close)(kiln_sandbox *sandbox);
    /* On each turn after a close that has set is_leaving: ends the sandbox, if its VM can be left now. */
    void (*leave)(kiln_sandbox *sandbox);
    void (*set_lifetime)(kiln_sandbox *sandbox, uint64_t left_ms);
    /* At each greeting: whether the sandbox may be given to the caller. NULL for always. */
    bool (*is_ready)(kiln_sandbox *sandbox);
    /* Whether it has a better answer to a failure than to end the sandbox. NULL for never. */
    bool (*recover)(kiln_sandbox *sandbox, const struct error *err);
};

struct attachment {
    void (*on_kill)(kiln_sandbox *sandbox, void *data);
    struct alarm *alarm; /* for the lifetime, and then for the end */
    char *user;
    bool is_spared;
};

struct kiln_sandbox {
    kiln_broker *broker;
    struct list in_broker, due;
    char id[SANDBOX_ID_LEN + 1];

    struct kiln_sandbox_options options;
    char *strings; /* of the options */
    const char *backend_name, *origin;
    struct image image;
    uint64_t default_processes, default_get_bytes;

    const struct owner *owner;
    struct kept kept;
    struct attachment attachment;
    struct link link;
    struct alarm *grace; /* for a shutdown, or the last flush */
    enum { NO_LAST_FLUSH, AWAITS_LAST_FLUSH, HAS_FLUSHED } last_flush;
    struct saving saving;
    bool has_own_silence, can_freeze, can_describe, can_network, can_lease, can_trust, can_mount;
    bool frames_tunnels;
    bool is_ready, told_ready, is_leaving, is_ending, is_gone;
    enum kiln_reason reason;
    struct error error;
    char *console;

    struct list jobs, due_jobs, sending_jobs;
    size_t job_count;
    uint64_t last_job_id;
    struct list contexts;

    struct network *network;   /* NULL until it is needed */
    char *capture_fault;       /* why the guest cannot catch its traffic; or NULL */
    struct secrets *secrets;   /* NULL until some are set */
    struct mounting *mounting; /* NULL without volumes */
};

/* Fails unless it takes new work. */
int sandbox_check_open(const kiln_sandbox *sandbox, struct error *err);
void sandbox_wake(kiln_sandbox *sandbox);
/* Does all that is due, the caller's callbacks included. May free the sandbox. */
void sandbox_serve(kiln_sandbox *sandbox);
/* Ends the jobs and kills the VM. `err` is NULL if the caller asked for it. */
void sandbox_end(kiln_sandbox *sandbox, enum kiln_reason reason, const struct error *err);

/* Ends it as the caller has asked, and cancels the jobs. */
void sandbox_cancel(kiln_sandbox *sandbox);
/* Ends it because its VM failed or was lost. */
void sandbox_lose(kiln_sandbox *sandbox, const struct error *err);
/* Ends it because its lifetime is over. */
void sandbox_expire(kiln_sandbox *sandbox);

/* Makes a sandbox and has `start` set it going; if that fails, nothing is left of it. */
int sandbox_new(kiln_broker *broker, int (*start)(kiln_sandbox *, const void *options, struct error *),
                const void *options, kiln_sandbox **out, kiln_error *err);
/* For `start`: copies the options, checks those that all sandboxes have, and readies the link. */
int sandbox_configure(kiln_sandbox *sandbox, const struct kiln_sandbox_options *options, struct error *err);
int sandbox_check_options(const struct kiln_sandbox_options *options, struct error *err);
/* Gives a sandbox that is ready the times and callbacks of options that have been checked, as if it were new.
 */
void sandbox_hand_over(kiln_sandbox *sandbox, const struct kiln_sandbox_options *options);
