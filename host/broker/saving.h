/* Saves a sandbox, for any purpose, and brings a paused one back.
 *
 *   FREEZING --guest: frozen--> WRITING --keeper: running--> FLUSHING --keeper: saved--> NOT_SAVING
 *                                  \--keeper: saved, of a pause--> STOPPING --VM gone--> PAUSED <--> RESUMING
 *
 * A failure up to FLUSHING leads back to NOT_SAVING, with a new link, whose greeting thaws the jobs. If the
 * sandbox ends meanwhile, the caller hears of that once the keeper has had its last word. */
#pragma once

#include "host/disk/image.h"
#include "host/keeper/control.h"
#include "host/loop/handles.h"
#include <kiln.h>

enum saving_phase { NOT_SAVING, FREEZING, WRITING, FLUSHING, STOPPING, PAUSED, RESUMING };

struct saving {
    enum saving_phase phase;
    enum purpose purpose;
    char name[NAME_MAX + 1];
    uint64_t last_job_id; /* later jobs are not in the snapshot, and wait */
    uint64_t created_ns, stored_bytes;
    struct alarm *deadline;
    bool is_freeze_sent, is_frozen, is_of_disk_alone, has_memory, is_cold;
    bool is_on_disk, discards_pause; /* of a pause */
    bool was_held;
    uint64_t released_ms; /* when the guest was last greeted after that */

    /* For the caller, or the copies of a fork. */
    kiln_saved_cb on_saved;
    kiln_sandbox_cb on_resumed;
    void *data;
    struct seed *seed;
    bool has_outcome;
    struct error error;
};

/* Refuses a sandbox that cannot be saved now. */
int saving_check(const kiln_sandbox *sandbox, struct error *err);
int saving_begin(kiln_sandbox *sandbox, enum purpose purpose, const char *name, struct error *err);

/* Sends freeze, if it is due. Nothing may be said about jobs after that, so that the host knows what is
 * saved. */
int saving_send_freeze(kiln_sandbox *sandbox, struct error *err);
bool saving_has_sent_freeze(const kiln_sandbox *sandbox);

void saving_on_greeting(kiln_sandbox *sandbox);
int saving_on_frozen(kiln_sandbox *sandbox, struct error *err);
/* Returns whether the report was about a save. */
bool saving_on_running(kiln_sandbox *sandbox);
void saving_on_saved(kiln_sandbox *sandbox, const struct saved *saved);
/* Whether the sandbox is safe on disk, so that the loss of its VM is no end... */
bool saving_has_pause(const kiln_sandbox *sandbox);
/* ...but this. */
void saving_on_vm_gone(kiln_sandbox *sandbox, const struct error *cause);
/* Whether the pause on disk, if there is one, is this handle's. */
bool saving_owns_pause(const kiln_sandbox *sandbox);
/* A guest that fails on its way into a pause still has its disk kept. Returns whether that is what happened.
 */
bool saving_on_guest_lost(kiln_sandbox *sandbox);

/* Runs the caller's callback, if that is due. */
void saving_serve(kiln_sandbox *sandbox);
bool saving_owes_callback(const kiln_sandbox *sandbox);
/* How much of a wait for the guest is still to be added, as the host itself has kept it from answering. */
uint64_t saving_owed_ms(const kiln_sandbox *sandbox, uint64_t wait_ms);
