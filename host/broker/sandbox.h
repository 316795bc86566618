/* A sandbox: one VM, the link to it, and its jobs.
 *
 * It ends when the caller kills it or shuts it down, when its lifetime is over, when the VM dies, when the
 * guest is silent or breaks the protocol, or when a kill is not confirmed. The first of these gives the
 * reason. on_end follows once the keeper has gone and every job is done. */
#pragma once

#include "host/broker/broker.h"
#include "host/broker/link.h"
#include "host/broker/vm.h"
#include "host/disk/image.h"
#include "host/vmm/backend.h"

#define SANDBOX_ID_LEN 16

struct kiln_sandbox {
    kiln_broker *broker;
    struct list in_broker, due;
    char id[SANDBOX_ID_LEN + 1];
    char *folder;
    struct kiln_sandbox_options options; /* with the defaults filled in, and without its strings */
    const struct backend *backend;
    struct image image;

    struct vm vm;
    struct link link;
    struct alarm *grace; /* for a shutdown */
    bool is_ready, told_ready, is_ending, is_gone;
    enum kiln_reason reason;
    struct error error;
    char *console;

    struct list jobs, due_jobs, sending_jobs;
    size_t job_count;
    uint64_t last_job_id;
};

void sandbox_wake(kiln_sandbox *sandbox);
/* Does all that is due, the caller's callbacks included. May free the sandbox. */
void sandbox_serve(kiln_sandbox *sandbox);
/* Ends the jobs and kills the VM. `err` is NULL if the caller asked for it. */
void sandbox_end(kiln_sandbox *sandbox, enum kiln_reason reason, const struct error *err);

/* Wires a new sandbox up to its link and its VM, neither of which has started. */
int sandbox_connect_events(kiln_sandbox *sandbox, struct error *err);
void sandbox_free(kiln_sandbox *sandbox);
