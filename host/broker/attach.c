/* Sandboxes whose VM someone else started. The caller's on_kill stands in for the keeper. */
#include "host/broker/boundary.h"
#include "host/broker/jobs.h"
#include "protocol/base/cleanup.h"
#include <sys/stat.h>

/* In place of the defaults that follow from the size of a VM, which is not known here. */
#define DEFAULT_PROCESSES 4096
#define DEFAULT_GET_BYTES (16 * GIB)

#define FIRST_GUEST_CID 3

static void on_alarm(void *data) {
    kiln_sandbox *sandbox = data;
    struct attachment *attachment = &sandbox->attachment;
    if (!sandbox->is_ending) {
        sandbox_expire(sandbox);
        return;
    }
    sandbox->is_gone = true;
    sandbox_wake(sandbox);
    /* A socket that has gone does not prove that the VM has: a guest can break its own vsock device. */
    bool is_there = sandbox->is_ready && !(sandbox->reason == KILN_EXITED && sandbox->link.has_vanished);
    if (is_there && !attachment->is_spared && attachment->on_kill)
        attachment->on_kill(sandbox, sandbox->options.data);
}

static void kill_vm(kiln_sandbox *sandbox) {
    if (!sandbox->is_gone) alarm_set(sandbox->attachment.alarm, 0);
}

static void set_lifetime(kiln_sandbox *sandbox, uint64_t left_ms) {
    if (left_ms)
        alarm_set(sandbox->attachment.alarm, left_ms);
    else
        alarm_stop(sandbox->attachment.alarm);
}

static void leave(kiln_sandbox *sandbox) {
    if (sandbox->job_count) return; /* their kills are yet to be confirmed */
    sandbox->attachment.is_spared = true;
    sandbox_end(sandbox, KILN_CANCELLED, NULL);
}

static void let_go(kiln_sandbox *sandbox) {
    sandbox->is_leaving = true;
    jobs_cancel(sandbox);
    sandbox_wake(sandbox);
}

static int set_address(kiln_sandbox *sandbox, const struct kiln_attach_options *options, struct error *err) {
    if (!options->socket == !options->cid)
        return error_set(err, EINVAL, "give the VM's socket or its CID, and not both");
    sandbox->link.cid = (uint32_t)options->cid;
    if (options->cid) return check_range("a CID", options->cid, FIRST_GUEST_CID, UINT32_MAX - 1, "", err);

    char path[PATH_MAX];
    struct stat status;
    if (path_absolute(path, options->socket, "", err) < 0) return -1;
    if (stat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return error_set(err, ENOTSOCK, "%s is not a socket", path);
    sandbox->link.socket_path = strdup(path);
    return sandbox->link.socket_path ? 0 : error_no_memory(err);
}

static int attach(kiln_sandbox *sandbox, const void *given, struct error *err) {
    static const struct owner caller = {kill_vm, let_go, leave, .set_lifetime = set_lifetime};
    struct kiln_attach_options options;
    if (options_copy(&options, sizeof options, given, err) < 0) return -1;
    const struct kiln_sandbox_options terms = {
        .lifetime_ms = options.lifetime_ms,
        .grace_ms = options.grace_ms,
        .silence_ms = options.silence_ms,
        .compression = options.compression,
        .on_ready = options.on_ready,
        .on_end = options.on_end,
        .data = options.data,
    };
    sandbox->owner = &caller;
    sandbox->backend_name = sandbox->origin = "attached";
    sandbox->default_processes = DEFAULT_PROCESSES;
    sandbox->default_get_bytes = DEFAULT_GET_BYTES;
    if (sandbox_configure(sandbox, &terms, err) < 0 || set_address(sandbox, &options, err) < 0) return -1;

    /* Its clock and its name are its owner's business. With no secret, all hosts use the same. */
    struct link *link = &sandbox->link;
    link->is_foreign = true;
    memset(link->secret, 0, sizeof link->secret);
    if (options.secret && secret_from_text(link->secret, options.secret, err) < 0) return -1;

    struct attachment *attachment = &sandbox->attachment;
    attachment->on_kill = options.on_kill;
    attachment->alarm = alarm_open(sandbox->broker->loop, on_alarm, sandbox);
    sandbox->image.user = attachment->user = strdup(OR_DEFAULT(options.user, ""));
    if (!attachment->alarm || !attachment->user) return error_no_memory(err);
    link_start(link);
    set_lifetime(sandbox, options.lifetime_ms);
    return 0;
}

int kiln_sandbox_attach(kiln_broker *broker, const struct kiln_attach_options *options,
                        kiln_sandbox **sandbox, kiln_error *err) {
    return sandbox_new(broker, attach, options, sandbox, err);
}
