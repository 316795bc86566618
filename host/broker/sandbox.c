#include "host/broker/sandbox.h"

#include "host/broker/boundary.h"
#include "host/broker/cells/cells.h"
#include "host/broker/holding.h"
#include "host/broker/jobs.h"
#include "host/broker/network/network.h"
#include "host/broker/secrets/secrets.h"
#include <sys/random.h>

#define DEFAULT_GRACE_MS 10000
#define DEFAULT_SILENCE_MS 60000

int sandbox_check_open(const kiln_sandbox *sandbox, struct error *err) {
    if (sandbox->is_ending || sandbox->is_leaving) return error_set(err, ESHUTDOWN, "the sandbox has ended");
    if (!sandbox->kept.was_adopted || sandbox->is_ready) return 0;
    error_format(err, EBUSY, "the sandbox is still being adopted");
    return error_remedy(err, "wait for on_ready");
}

void sandbox_wake(kiln_sandbox *sandbox) {
    broker_wake(sandbox->broker, &sandbox->due);
}

static void begin_ending(kiln_sandbox *sandbox, enum kiln_reason reason, const struct error *err) {
    if (sandbox->is_ending) return;
    sandbox->is_ending = true;
    sandbox->reason = reason;
    if (err) sandbox->error = *err;
    jobs_abandon(sandbox,
                 !err                      ? KILN_CANCELLED
                 : reason == KILN_LIFETIME ? KILN_LIFETIME
                                           : KILN_VM_LOST,
                 err);
    sandbox_wake(sandbox);
}

void sandbox_end(kiln_sandbox *sandbox, enum kiln_reason reason, const struct error *err) {
    begin_ending(sandbox, reason, err);
    link_close(&sandbox->link);
    alarm_stop(sandbox->grace);
    sandbox->owner->kill(sandbox);
}

/* A freeze stops the jobs and writes out the disks. With the link down, the shutdown that follows the next
 * greeting does as much. */
static void begin_last_flush(kiln_sandbox *sandbox) {
    struct link *link = &sandbox->link;
    struct error ignored;
    if (link->phase == LINK_UP &&
        wire_send(&link->wire, &(struct message){MSG_FREEZE, .freeze.flush = true}, &ignored) < 0)
        link_cut(link);
    sandbox->last_flush = AWAITS_LAST_FLUSH;
    begin_ending(sandbox, KILN_CANCELLED, NULL);
    alarm_set(sandbox->grace, sandbox->options.grace_ms);
}

static int on_frozen(kiln_sandbox *sandbox, struct error *err) {
    if (sandbox->last_flush == NO_LAST_FLUSH) return saving_on_frozen(sandbox, err);
    if (sandbox->last_flush == AWAITS_LAST_FLUSH) alarm_set(sandbox->grace, 0);
    sandbox->last_flush = HAS_FLUSHED;
    return 0;
}

/* In the other phases of a save, the guest has written all out and stands still. */
static bool may_hold_unwritten(const struct saving *saving) {
    return saving->phase == NOT_SAVING || saving->phase == FLUSHING ||
           (saving->phase == FREEZING && !saving->is_frozen);
}

void sandbox_cancel(kiln_sandbox *sandbox) {
    if (mounting_written(sandbox) && sandbox->is_ready && !sandbox->is_ending &&
        may_hold_unwritten(&sandbox->saving))
        begin_last_flush(sandbox);
    else if (sandbox->last_flush == NO_LAST_FLUSH)
        sandbox_end(sandbox, KILN_CANCELLED, NULL);
    jobs_cancel(sandbox);
}

/* What keeps a sandbox from ever becoming ready is a failure to start, not a loss. */
void sandbox_lose(kiln_sandbox *sandbox, const struct error *err) {
    if (!sandbox->is_ending && sandbox->owner->recover && sandbox->owner->recover(sandbox, err)) return;
    sandbox_end(sandbox, sandbox->is_ready ? KILN_VM_LOST : KILN_FAILED, err);
}

void sandbox_expire(kiln_sandbox *sandbox) {
    sandbox_end(
        sandbox, KILN_LIFETIME,
        &(struct error){ETIME, "the sandbox reached the end of its lifetime", "give it a longer lifetime"});
}

static int on_greeting(struct link *link, const struct hello *hello, struct error *err) {
    kiln_sandbox *sandbox = CONTAINER_OF(link, kiln_sandbox, link);
    sandbox->can_freeze = hello_offers(hello, CAN_FREEZE);
    sandbox->can_describe = hello_offers(hello, CAN_DESCRIBE);
    sandbox->can_lease = hello_offers(hello, CAN_LEASE);
    sandbox->can_trust = hello_offers(hello, CAN_TRUST);
    sandbox->can_mount = hello_offers(hello, CAN_MOUNT);
    const struct backend *backend = sandbox->kept.make.backend;
    sandbox->frames_tunnels = backend && backend->frames_tunnels && hello_offers(hello, CAN_FRAME);
    sandbox_wake(sandbox);
    /* A sandbox that is ending keeps its link only to be shut down. */
    if (sandbox->is_ending) return wire_send(&link->wire, &(struct message){.type = MSG_SHUTDOWN}, err);
    if (jobs_check_list(sandbox, hello->jobs, err) < 0 || network_on_greeting(sandbox, hello, err) < 0)
        return -1;
    saving_on_greeting(sandbox);
    sandbox->is_ready |= !sandbox->owner->is_ready || sandbox->owner->is_ready(sandbox);
    if (jobs_relink(sandbox, hello->jobs, err) < 0) return -1;
    if (sandbox->is_ready) cells_inherit(sandbox);
    return 0;
}

static int on_message(struct link *link, const struct message *message, struct error *err) {
    kiln_sandbox *sandbox = CONTAINER_OF(link, kiln_sandbox, link);
    if (message->type == MSG_LOOKUP || message->type == MSG_CONNECT)
        return network_receive(sandbox, message, err);
    return message->type == MSG_FROZEN ? on_frozen(sandbox, err) : jobs_receive(sandbox, message, err);
}

static bool may_dial(struct link *link) {
    return holding_update_link(CONTAINER_OF(link, kiln_sandbox, link));
}

static void on_room(struct link *link) {
    sandbox_wake(CONTAINER_OF(link, kiln_sandbox, link));
}

/* Serving it now keeps what it has read in the CPU's cache, however many other guests have spoken too. */
static void on_turn_over(struct link *link) {
    kiln_sandbox *sandbox = CONTAINER_OF(link, kiln_sandbox, link);
    if (!list_is_linked(&sandbox->due)) return;
    list_remove(&sandbox->due);
    sandbox_serve(sandbox);
}

/* VMs that are started together share the host's CPUs, and all take longer. */
static unsigned boot_silences(struct link *link) {
    const kiln_sandbox *sandbox = CONTAINER_OF(link, kiln_sandbox, link);
    size_t at_full_speed = 2 * (size_t)uv_available_parallelism();
    return sandbox->has_own_silence
               ? 1
               : (unsigned)howmany(MAX(sandbox->broker->sandbox_count, 1), at_full_speed);
}

static void on_link_failure(struct link *link, const struct error *err) {
    sandbox_lose(CONTAINER_OF(link, kiln_sandbox, link), err);
}

static void on_grace_over(void *data) {
    kiln_sandbox *sandbox = data;
    if (sandbox->last_flush != HAS_FLUSHED) {
        sandbox->reason = KILN_TIMEOUT;
        error_format(&sandbox->error, ETIMEDOUT, "the guest did not %s in time, so its VM was killed",
                     sandbox->last_flush == AWAITS_LAST_FLUSH ? "write out its volumes" : "power off");
    }
    sandbox_end(sandbox, KILN_TIMEOUT, NULL);
}

int sandbox_check_options(const struct kiln_sandbox_options *options, struct error *err) {
    if (check_range("a compression setting", options->compression, 0, KILN_COMPRESS_ALWAYS, "", err) < 0 ||
        check_duration("a lifetime", options->lifetime_ms, err) < 0 ||
        check_duration("a grace", options->grace_ms, err) < 0)
        return -1;
    return check_duration("a silence", options->silence_ms, err);
}

static void take_terms(kiln_sandbox *sandbox, const struct kiln_sandbox_options *options) {
    struct kiln_sandbox_options *own = &sandbox->options;
    sandbox->has_own_silence = options->silence_ms;
    own->grace_ms = OR_DEFAULT(options->grace_ms, DEFAULT_GRACE_MS);
    own->silence_ms = sandbox->link.silence_ms = OR_DEFAULT(options->silence_ms, DEFAULT_SILENCE_MS);
    own->on_ready = options->on_ready;
    own->on_end = options->on_end;
    own->on_lifetime = options->on_lifetime;
    own->flags = options->flags;
    own->data = options->data;
    sandbox->link.compress = options->compression == KILN_COMPRESS_ALWAYS;
}

int sandbox_configure(kiln_sandbox *sandbox, const struct kiln_sandbox_options *options, struct error *err) {
    static const struct link_events link_events = {may_dial,     on_greeting,   on_message,     on_room,
                                                   on_turn_over, boot_silences, on_link_failure};
    kiln_broker *broker = sandbox->broker;
    if (sandbox_check_options(options, err) < 0) return -1;
    sandbox->link = (struct link){
        .events = &link_events,
        .loop = broker->loop,
        .hostname = sandbox->id,
        .spare = &broker->spare,
        .wire.codec = &broker->codec,
    };
    sandbox->options = *options;
    sandbox->options.mounts = NULL; /* see mounting_set */
    sandbox->options.volume_owner = NULL;
    take_terms(sandbox, options);
    sandbox->strings = options_keep_strings(&sandbox->options);
    sandbox->grace = alarm_open(broker->loop, on_grace_over, sandbox);
    return sandbox->strings && sandbox->grace ? link_open(&sandbox->link, err) : error_no_memory(err);
}

void sandbox_hand_over(kiln_sandbox *sandbox, const struct kiln_sandbox_options *options) {
    struct link *link = &sandbox->link;
    take_terms(sandbox, options);
    if (options->lifetime_ms) sandbox->owner->set_lifetime(sandbox, options->lifetime_ms);
    if (link->compress) link_cut(link); /* only a greeting can ask for it */
    if (options->silence_ms) link_start(link);
    sandbox->told_ready = false;
    sandbox_wake(sandbox);
}

static void sandbox_free(kiln_sandbox *sandbox) {
    sandbox->broker->sandbox_count--;
    list_remove(&sandbox->in_broker);
    list_remove(&sandbox->due);
    cells_free(sandbox);
    network_free(sandbox);
    secrets_free(sandbox);
    link_close(&sandbox->link);
    alarm_close(&sandbox->grace);
    image_close(&sandbox->image);
    alarm_close(&sandbox->attachment.alarm);
    free(sandbox->attachment.user);
    alarm_close(&sandbox->saving.deadline);
    alarm_close(&sandbox->kept.life_alarm);
    alarm_close(&sandbox->kept.knock_alarm);
    buffer_free(&sandbox->kept.session);
    free(sandbox->mounting);
    free(sandbox->strings);
    free(sandbox->console);
    free(sandbox);
}

static int set_up(kiln_sandbox *sandbox, kiln_broker *broker, struct error *err) {
    sandbox->broker = broker;
    broker->sandbox_count++;
    list_init(&sandbox->jobs);
    list_init(&sandbox->due_jobs);
    list_init(&sandbox->sending_jobs);
    list_init(&sandbox->contexts);
    if (broker->is_closing) return error_set(err, ESHUTDOWN, "the broker is closing");

    static const char alphabet[32] = "abcdefghijkmnpqrstuvwxyz23456789";
    uint8_t random[SANDBOX_ID_LEN];
    if (getrandom(random, sizeof random, 0) < 0) return error_errno(err, "draw random bytes");
    random[0] %= 16; /* a letter first */
    for (size_t i = 0; i < SANDBOX_ID_LEN; i++) sandbox->id[i] = alphabet[random[i] % sizeof alphabet];
    return 0;
}

int sandbox_new(kiln_broker *broker, int (*start)(kiln_sandbox *, const void *options, struct error *),
                const void *options, kiln_sandbox **out, kiln_error *err) {
    struct error fault;
    kiln_sandbox *sandbox = calloc(1, sizeof *sandbox);
    if (!sandbox) return error_export(&NO_MEMORY, err);
    if (set_up(sandbox, broker, &fault) < 0 || start(sandbox, options, &fault) < 0) {
        sandbox_free(sandbox);
        return error_export(&fault, err);
    }
    list_append(&broker->sandboxes, &sandbox->in_broker);
    if (out) *out = sandbox;
    return 0;
}

static void finish(kiln_sandbox *sandbox) {
    kiln_error error;
    error_export(&sandbox->error, &error);
    struct kiln_sandbox_end end = {sandbox->reason, error.code ? &error : NULL,
                                   OR_DEFAULT(sandbox->console, "")};
    if (sandbox->options.on_end) sandbox->options.on_end(sandbox, &end, sandbox->options.data);
    sandbox_free(sandbox);
}

static void send_messages(kiln_sandbox *sandbox) {
    struct link *link = &sandbox->link;
    struct error err;
    if (link->phase != LINK_UP) return;
    if (saving_has_sent_freeze(sandbox)) return;
    if (jobs_send(sandbox, &err) < 0 || saving_send_freeze(sandbox, &err) < 0) {
        link_cut(link);
        return;
    }
    link_flush_soon(link);
    /* With bytes left over, on_room says when to go on. */
    if (!list_is_empty(&sandbox->sending_jobs) && link->wire.out.len == 0) sandbox_wake(sandbox);
}

void sandbox_serve(kiln_sandbox *sandbox) {
    if (sandbox->is_ready && !sandbox->told_ready && !sandbox->is_ending && !sandbox->is_leaving) {
        holding_begin(sandbox); /* for one from a pool */
        sandbox->told_ready = true;
        if (sandbox->options.on_ready) sandbox->options.on_ready(sandbox, sandbox->options.data);
    }
    if (sandbox->kept.owes_on_lifetime && sandbox->told_ready && !sandbox->is_ending &&
        !sandbox->is_leaving) {
        sandbox->kept.owes_on_lifetime = false;
        sandbox->options.on_lifetime(sandbox, sandbox->options.data);
    }
    saving_serve(sandbox);
    secrets_serve(sandbox);
    network_serve(sandbox);
    cells_serve(sandbox);
    jobs_serve(sandbox);
    send_messages(sandbox);
    if (sandbox->is_leaving && !sandbox->is_ending) sandbox->owner->leave(sandbox);
    if (!sandbox->is_gone || sandbox->job_count > 0 || saving_owes_callback(sandbox)) return;
    cells_serve(sandbox); /* for those whose runners have only just ended */
    network_serve(sandbox);
    finish(sandbox);
}

const char *kiln_sandbox_id(const kiln_sandbox *sandbox) {
    return sandbox->id;
}

const char *kiln_sandbox_backend(const kiln_sandbox *sandbox) {
    return sandbox->backend_name;
}

const char *kiln_sandbox_origin(const kiln_sandbox *sandbox) {
    return sandbox->origin;
}

void kiln_sandbox_set_data(kiln_sandbox *sandbox, void *data) {
    sandbox->options.data = data;
}

int kiln_sandbox_set_lifetime(kiln_sandbox *sandbox, uint64_t lifetime_ms, kiln_error *err) {
    struct error fault = {ESHUTDOWN, "the sandbox has ended", ""};
    if (sandbox->is_ending || check_duration("a lifetime", lifetime_ms, &fault) < 0)
        return error_export(&fault, err);
    sandbox->owner->set_lifetime(sandbox, lifetime_ms);
    return 0;
}

void kiln_sandbox_shutdown(kiln_sandbox *sandbox) {
    struct link *link = &sandbox->link;
    struct error ignored;
    if (sandbox->is_ending) return;
    if (!sandbox->is_ready || sandbox->saving.phase != NOT_SAVING) {
        kiln_sandbox_kill(sandbox);
        return;
    }
    if (link->phase == LINK_UP &&
        wire_send(&link->wire, &(struct message){.type = MSG_SHUTDOWN}, &ignored) < 0)
        link_cut(link);
    begin_ending(sandbox, KILN_EXITED, NULL);
    jobs_cancel(sandbox);
    alarm_set(sandbox->grace, sandbox->options.grace_ms);
}

void kiln_sandbox_kill(kiln_sandbox *sandbox) {
    sandbox->saving.discards_pause = true;
    sandbox_cancel(sandbox);
}

void kiln_sandbox_close(kiln_sandbox *sandbox) {
    sandbox->owner->close(sandbox);
}
