#include "host/cli/attach.h"

#include "host/cli/library.h"
#include "host/cli/say.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "protocol/message.h"
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CID_PREFIX "cid:"

static bool must_kill;

static bool shapes_a_vm(const struct kiln_sandbox_options *sandbox) {
    return sandbox->image || sandbox->rootfs || sandbox->kernel || sandbox->initrd || sandbox->kernel_args ||
           sandbox->backend || sandbox->cpus || sandbox->memory_bytes || sandbox->disk_bytes ||
           sandbox->disk_bytes_per_s || sandbox->disk_ops_per_s || sandbox->snapshot || sandbox->bridge ||
           sandbox->devices || sandbox->mounts;
}

int attach_check(const struct settings *settings, struct error *err) {
    if (!settings->attach && (settings->kill_command || settings->secret_file)) {
        error_format(err, EINVAL, "--kill-command and --secret-file are for a VM that someone else started");
        return error_remedy(err, "add --attach SOCKET");
    }
    if (!settings->attach || !shapes_a_vm(&settings->sandbox)) return 0;
    error_format(err, EINVAL, "--attach drives a VM as it is");
    return error_remedy(err, "leave out the options that choose an image, a kernel, a back end, a bridge, a "
                             "device, a volume or a size");
}

static void on_kill(kiln_sandbox *sandbox, void *data) {
    (void)sandbox, (void)data;
    must_kill = true;
}

int attach_open(kiln_broker *broker, const struct settings *settings,
                const struct kiln_sandbox_options *options, kiln_sandbox **sandbox, struct error *err) {
    char secret[SECRET_MAX_TEXT_BYTES];
    struct kiln_attach_options attach = {
        .size = sizeof attach,
        .secret = settings->secret_file ? secret : NULL,
        .lifetime_ms = options->lifetime_ms,
        .grace_ms = options->grace_ms,
        .on_kill = on_kill,
        .on_ready = options->on_ready,
        .on_end = options->on_end,
        .data = options->data,
    };
    if (!text_starts_with(settings->attach, CID_PREFIX))
        attach.socket = settings->attach;
    else if (quantity_count(settings->attach + strlen(CID_PREFIX), &attach.cid, err) < 0)
        return error_wrap(err, "--attach %s", settings->attach);
    if (settings->secret_file && read_text_at(AT_FDCWD, settings->secret_file, secret, sizeof secret) < 0)
        return error_errno(err, "--secret-file %s", settings->secret_file);

    kiln_error cause;
    return kiln_sandbox_attach(broker, &attach, sandbox, &cause) < 0 ? library_error(err, &cause) : 0;
}

void attach_conclude(const struct settings *settings) {
    if (!must_kill) return;
    if (!settings->kill_command) {
        say("warning: the VM should be ended, and may still be running the command; see --kill-command");
        return;
    }
    /* Its output must not mix with the command's. */
    char *const argv[] = {"/bin/sh", "-c", "exec >&2 </dev/null; eval \"$0\"", (char *)settings->kill_command,
                          NULL};
    pid_t pid;
    int status = 1;
    if (posix_spawn(&pid, argv[0], NULL, NULL, argv, environ) == 0)
        TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    say(status == 0 ? "ended the VM with --kill-command"
                    : "warning: --kill-command failed, so the VM may still be running");
}
