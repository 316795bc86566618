#include "host/broker/saving.h"

#include "host/broker/boundary.h"
#include "host/broker/jobs.h"
#include "host/broker/network/network.h"
#include "host/broker/seed.h"
#include "host/broker/session.h"
#include "host/broker/snapshots.h"
#include "protocol/base/cleanup.h"

static struct manifest manifest_of(const kiln_sandbox *sandbox, char cpu[static CPU_TEXT_BYTES]) {
    const struct saving *saving = &sandbox->saving;
    const struct make *make = &sandbox->kept.make;
    bool is_template = saving->purpose == FOR_TEMPLATE;
    return (struct manifest){
        .created_ns = saving->created_ns,
        .sandbox_id = sandbox->id,
        .image = make->image,
        .is_pause = saving->purpose == FOR_PAUSE,
        .has_memory = saving->has_memory,
        .cpus = make->shape.cpus,
        .memory_bytes = make->shape.memory_bytes,
        .disk_bytes = make->shape.disk_bytes,
        .disk_bytes_per_s = make->shape.disk_bytes_per_s,
        .disk_ops_per_s = make->shape.disk_ops_per_s,
        .last_job_id = is_template ? 0 : saving->last_job_id,
        .backend = make->backend->name,
        .cpu = backend_cpu(make->backend, cpu),
        .kernel = make->kernel,
        .machine = MACHINE_VERSION,
        .fingerprint = is_template ? make->fingerprint : 0,
    };
}

/* ---- Outcomes ---- */

/* `failure` is NULL for a success. */
static void conclude(kiln_sandbox *sandbox, enum saving_phase phase, const struct error *failure) {
    struct saving *saving = &sandbox->saving;
    saving->phase = phase;
    saving->has_outcome = true;
    saving->error = failure ? *failure : (struct error){0};
    sandbox->kept.how.makes_template = false;
    if (saving->seed) seed_ripen(TAKE(saving->seed), failure);
    sandbox_wake(sandbox);
}

static void let_run(kiln_sandbox *sandbox) {
    if (sandbox->is_ending) return;
    if (sandbox->saving.purpose == FOR_PAUSE) kept_start_lifetime(sandbox);
    link_renew(&sandbox->link);
}

static void fail(kiln_sandbox *sandbox, struct error *err) {
    static const char *const deeds[] = {[FOR_TEMPLATE] = "save a template of",
                                        [FOR_SNAPSHOT] = "save a snapshot of",
                                        [FOR_PAUSE] = "pause",
                                        [FOR_FORK] = "fork"};
    if (sandbox->saving.phase != FLUSHING) let_run(sandbox);
    error_format_context(err, "%s %s", deeds[sandbox->saving.purpose], sandbox->id);
    conclude(sandbox, NOT_SAVING, err);
}

bool saving_owes_callback(const kiln_sandbox *sandbox) {
    const struct saving *saving = &sandbox->saving;
    return saving->has_outcome || (saving->phase != NOT_SAVING && saving->phase != PAUSED);
}

static void conclude_at_the_end(kiln_sandbox *sandbox) {
    struct saving *saving = &sandbox->saving;
    struct error err =
        sandbox->error.code ? sandbox->error : (struct error){ECANCELED, "the sandbox was ended", ""};
    if (saving->phase == STOPPING && !saving->discards_pause)
        conclude(sandbox, PAUSED, NULL);
    else if (saving->phase == RESUMING)
        conclude(sandbox, PAUSED, &err);
    else
        fail(sandbox, &err);
}

static void tell_outcome(kiln_sandbox *sandbox) {
    struct saving *saving = &sandbox->saving;
    if (sandbox->is_gone && !saving->has_outcome && saving_owes_callback(sandbox))
        conclude_at_the_end(sandbox);
    if (!saving->has_outcome) return;

    /* Copies, since the callback may begin the next save. */
    struct saving past = *saving;
    char cpu[CPU_TEXT_BYTES];
    struct manifest manifest = manifest_of(sandbox, cpu);
    struct kiln_snapshot snapshot = snapshots_describe(past.name, &manifest, past.stored_bytes);
    kiln_error error;
    error_export(&past.error, &error);
    saving->has_outcome = false;
    saving->on_saved = NULL;
    saving->on_resumed = NULL;
    if (past.on_saved)
        past.on_saved(sandbox, error.code ? NULL : &snapshot, error.code ? &error : NULL, past.data);
    if (past.on_resumed) past.on_resumed(sandbox, error.code ? &error : NULL, past.data);
}

uint64_t saving_owed_ms(const kiln_sandbox *sandbox, uint64_t wait_ms) {
    const struct saving *saving = &sandbox->saving;
    if (saving->was_held || saving_has_sent_freeze(sandbox)) return wait_ms;
    uint64_t free_ms = fresh_now_ms(sandbox->broker->loop) - saving->released_ms;
    return saving->released_ms && free_ms < wait_ms ? wait_ms - free_ms : 0;
}

/* ---- Saving ---- */

static int order_save(kiln_sandbox *sandbox, struct error *err) {
    struct saving *saving = &sandbox->saving;
    struct vm *vm = &sandbox->kept.vm;
    const json_t *settings = sandbox->image.manifest;
    AUTO_FREE char *text = settings ? json_dumps(settings, JSON_INDENT(4)) : strdup("{\"format\": 1}");
    AUTO(buffer_free) struct buffer session = {0};
    if (!text) return error_no_memory(err);
    if (session_write(sandbox, &session, err) < 0) return -1;

    for (size_t len; (len = MIN(session.len, SESSION_PIECE_BYTES)); buffer_consume(&session, len))
        vm_order(vm, &(struct control){CONTROL_SESSION, .session = {{buffer_bytes(&session).data, len}}});
    struct save save = {manifest_of(sandbox, (char[CPU_TEXT_BYTES]){0}),
                        saving->purpose,
                        saving->name,
                        text,
                        sandbox->options.silence_ms,
                        sandbox->kept.is_forked && !sandbox->kept.make.image[0]};
    vm_order(vm, &(struct control){CONTROL_SAVE, .save = save});
    return 0;
}

static void begin_writing(kiln_sandbox *sandbox, bool has_memory) {
    struct saving *saving = &sandbox->saving;
    struct timespec now;
    struct error err;
    clock_gettime(CLOCK_REALTIME, &now);
    saving->created_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    saving->has_memory = has_memory;
    saving->phase = WRITING;
    saving->was_held = true;
    alarm_stop(saving->deadline);
    link_hold(&sandbox->link);
    network_on_save(sandbox);
    if (order_save(sandbox, &err) < 0) fail(sandbox, &err);
}

bool saving_on_guest_lost(kiln_sandbox *sandbox) {
    if (sandbox->saving.phase != FREEZING || sandbox->saving.purpose != FOR_PAUSE) return false;
    begin_writing(sandbox, false);
    return true;
}

static void on_deadline(void *data) {
    kiln_sandbox *sandbox = data;
    struct error err;
    if (sandbox->is_ending) return;
    if (sandbox->saving.is_frozen) {
        begin_writing(sandbox, !sandbox->saving.is_of_disk_alone);
        return;
    }
    if (saving_on_guest_lost(sandbox)) return;
    sandbox->saving.was_held = sandbox->saving.is_freeze_sent;
    error_format(&err, ETIMEDOUT, "the guest did not stop its jobs and write out its disk within %g s",
                 (double)sandbox->options.silence_ms / 1000);
    fail(sandbox, &err);
}

int saving_check(const kiln_sandbox *sandbox, struct error *err) {
    if (sandbox->is_ending || sandbox->is_leaving) return error_set(err, ESHUTDOWN, "the sandbox has ended");
    if (sandbox->link.is_foreign)
        return error_set(err, ENOTSUP, "kiln can save only the VMs that it started");
    if (sandbox->options.bridge) {
        error_format(err, ENOTSUP, "a sandbox on a bridge cannot be saved");
        return error_remedy(err, "use network rules in place of the bridge");
    }
    if (sandbox->kept.make.has_devices) {
        error_format(err, ENOTSUP, "a sandbox with a device of the host's cannot be paused, forked or saved");
        return error_remedy(err, "keep its work on a volume");
    }
    if (sandbox->kept.make.backend && backend_check_abilities(sandbox->kept.make.backend, CAN_SAVE, err) < 0)
        return -1;
    if (!sandbox->is_ready || (sandbox->saving.phase == NOT_SAVING && !mounting_is_done(sandbox))) {
        error_format(err, EBUSY, "the sandbox is still starting");
        return error_remedy(err, "wait for on_ready");
    }
    if (saving_owes_callback(sandbox)) {
        error_format(err, EBUSY, "the sandbox is being saved or resumed");
        return error_remedy(err, "wait until that is done");
    }
    if (sandbox->saving.phase == PAUSED) {
        error_format(err, EALREADY, "the sandbox is paused");
        return error_remedy(err, "resume it, or start copies from the snapshot %s", sandbox->id);
    }
    if (sandbox->can_freeze) return 0;
    error_format(err, ENOTSUP, "the supervisor in this image is too old to be saved");
    return error_remedy(err, "run `kiln image bake` on it again");
}

int saving_begin(kiln_sandbox *sandbox, enum purpose purpose, const char *name, struct error *err) {
    struct saving *saving = &sandbox->saving;
    if (!saving->deadline && !(saving->deadline = alarm_open(sandbox->broker->loop, on_deadline, sandbox)))
        return error_no_memory(err);
    saving->phase = FREEZING;
    saving->purpose = purpose;
    saving->last_job_id = sandbox->last_job_id;
    saving->is_freeze_sent = saving->is_frozen = saving->is_of_disk_alone = false;
    snprintf(saving->name, sizeof saving->name, "%s", name);
    alarm_set(saving->deadline, sandbox->options.silence_ms);
    sandbox_wake(sandbox);
    return 0;
}

int saving_send_freeze(kiln_sandbox *sandbox, struct error *err) {
    struct saving *saving = &sandbox->saving;
    if (saving->phase != FREEZING || !jobs_are_settled(sandbox)) return 0;
    saving->is_freeze_sent = true;
    /* Only a snapshot that lasts is ever booted from its disk alone. */
    struct freeze freeze = {.flush = saving->purpose != FOR_FORK, .scrub = saving->purpose == FOR_TEMPLATE};
    return wire_send(&sandbox->link.wire, &(struct message){MSG_FREEZE, .freeze = freeze}, err);
}

bool saving_has_sent_freeze(const kiln_sandbox *sandbox) {
    return sandbox->saving.phase == FREEZING && sandbox->saving.is_freeze_sent;
}

/* Whoever resumes a pause gets only what was not delivered, so what was must be safe first. */
static void write_when_confirmed(kiln_sandbox *sandbox) {
    const struct saving *saving = &sandbox->saving;
    if (saving->phase != FREEZING || !saving->is_frozen || sandbox->is_ending) return;
    if (saving->purpose != FOR_PAUSE || jobs_are_confirmed(sandbox))
        begin_writing(sandbox, !saving->is_of_disk_alone);
}

void saving_serve(kiln_sandbox *sandbox) {
    write_when_confirmed(sandbox);
    tell_outcome(sandbox);
}

int saving_on_frozen(kiln_sandbox *sandbox, struct error *err) {
    if (!saving_has_sent_freeze(sandbox)) return error_set(err, EPROTO, "it froze without being asked");
    sandbox->saving.is_frozen = true;
    write_when_confirmed(sandbox);
    return 0;
}

bool saving_on_running(kiln_sandbox *sandbox) {
    if (sandbox->saving.phase != WRITING) return false;
    sandbox->saving.phase = FLUSHING;
    let_run(sandbox);
    return true;
}

void saving_on_saved(kiln_sandbox *sandbox, const struct saved *saved) {
    struct saving *saving = &sandbox->saving;
    saving->stored_bytes = saved->stored_bytes;
    saving->has_memory = saved->has_memory;
    if (saved->error) {
        struct error err;
        error_format(&err, (int)saved->error, "%s", saved->message);
        error_format_remedy(&err, "%s", saved->remedy);
        fail(sandbox, &err);
    } else if (saving->purpose == FOR_PAUSE) {
        saving->phase = STOPPING;
        saving->is_on_disk = true;
    } else {
        saving_on_running(sandbox);
        conclude(sandbox, NOT_SAVING, NULL);
    }
}

/* ---- Pausing and resuming ---- */

bool saving_has_pause(const kiln_sandbox *sandbox) {
    enum saving_phase phase = sandbox->saving.phase;
    return phase == STOPPING || phase == PAUSED || phase == RESUMING;
}

void saving_on_vm_gone(kiln_sandbox *sandbox, const struct error *cause) {
    conclude(sandbox, PAUSED, sandbox->saving.phase == RESUMING ? cause : NULL);
}

void saving_on_greeting(kiln_sandbox *sandbox) {
    struct saving *saving = &sandbox->saving;
    saving->is_freeze_sent = saving->is_frozen = false; /* a greeting thaws */
    if (saving->was_held) saving->released_ms = fresh_now_ms(sandbox->broker->loop);
    saving->was_held = false;
    if (saving->phase != RESUMING) return;
    if (saving->is_cold)
        jobs_lose_sent(sandbox,
                       &(struct error){ECONNABORTED, "the sandbox was booted anew from its disk", ""});
    saving->is_on_disk = false;
    kept_start_lifetime(sandbox);
    conclude(sandbox, NOT_SAVING, NULL);
}

static int save(kiln_sandbox *sandbox, enum purpose purpose, const char *name, kiln_saved_cb on_done,
                void *data, struct error *err) {
    /* The last pause may still have the name, which the keeper frees before it begins the next. */
    if (saving_check(sandbox, err) < 0 ||
        (purpose != FOR_PAUSE && snapshots_check_free(sandbox->broker->paths.snapshots, name, err) < 0) ||
        saving_begin(sandbox, purpose, name, err) < 0)
        return -1;
    /* The memory of a writer that runs on would know its volume as that never is again. */
    sandbox->saving.is_of_disk_alone = purpose == FOR_SNAPSHOT && mounting_written(sandbox);
    sandbox->saving.on_saved = on_done;
    sandbox->saving.data = data;
    return 0;
}

int kiln_sandbox_snapshot(kiln_sandbox *sandbox, const char *name, kiln_saved_cb on_done, void *data,
                          kiln_error *err) {
    struct error fault;
    return save(sandbox, FOR_SNAPSHOT, name, on_done, data, &fault) < 0 ? error_export(&fault, err) : 0;
}

int kiln_sandbox_pause(kiln_sandbox *sandbox, kiln_saved_cb on_done, void *data, kiln_error *err) {
    struct error fault;
    if (save(sandbox, FOR_PAUSE, sandbox->id, on_done, data, &fault) < 0) return error_export(&fault, err);
    kept_stop_lifetime(sandbox);
    jobs_stop_clocks(sandbox);
    return 0;
}

int kiln_sandbox_save_disk(kiln_sandbox *sandbox, const char *name, kiln_saved_cb on_done, void *data,
                           kiln_error *err) {
    if ((name ? kiln_sandbox_snapshot(sandbox, name, on_done, data, err)
              : kiln_sandbox_pause(sandbox, on_done, data, err)) < 0)
        return -1;
    sandbox->saving.is_of_disk_alone = true;
    return 0;
}

/* Another process may have resumed it, and paused it again. */
bool saving_owns_pause(const kiln_sandbox *sandbox) {
    AUTO(manifest_close) struct manifest manifest = {0};
    char folder[PATH_MAX];
    struct error err;
    if (!sandbox->saving.is_on_disk) return false;
    return snapshots_find(&manifest, folder, sandbox->broker->paths.snapshots, sandbox->id, &err) < 0 ||
           manifest.created_ns == sandbox->saving.created_ns;
}

static int resume(kiln_sandbox *sandbox, uint64_t flags, struct error *err) {
    struct saving *saving = &sandbox->saving;
    if (flags & ~(uint64_t)KILN_SANDBOX_COLD)
        return error_set(err, ENOTSUP, "a resume takes only KILN_SANDBOX_COLD");
    if (sandbox->is_ending || sandbox->is_leaving || saving_owes_callback(sandbox))
        return saving_check(sandbox, err);
    if (saving->phase != PAUSED) return error_set(err, EALREADY, "the sandbox is not paused");
    if (!saving_owns_pause(sandbox)) {
        error_format(err, ESTALE, "the sandbox has been resumed and paused again elsewhere");
        return error_remedy(err, "close this handle, and resume it by its id");
    }
    saving->is_cold = flags || !saving->has_memory;
    flags = KILN_SANDBOX_RESUME | (saving->is_cold ? KILN_SANDBOX_COLD : 0);
    if (kept_launch_from(sandbox, sandbox->broker->paths.snapshots, sandbox->id, flags, err) < 0) return -1;
    saving->phase = RESUMING;
    return 0;
}

int kiln_sandbox_resume(kiln_sandbox *sandbox, uint64_t flags, kiln_sandbox_cb on_done, void *data,
                        kiln_error *err) {
    struct error fault;
    if (resume(sandbox, flags, &fault) < 0) return error_export(&fault, err);
    sandbox->saving.on_resumed = on_done;
    sandbox->saving.data = data;
    return 0;
}
