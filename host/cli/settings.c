/* The tables of kiln's options. */
#include "host/cli/settings.h"

#include "protocol/base/text.h"
#include <string.h>
#include <unistd.h>

/* The entry for the variable that `name` starts with, which may go on with "=value". */
static const char **find_variable(const char **entries, const char *name) {
    size_t len = strcspn(name, "=");
    for (; entries && *entries; entries++)
        if (strncmp(*entries, name, len) == 0 && (*entries)[len] == '=') return entries;
    return NULL;
}

static const char *host_variable(const char *name) {
    const char **entry = find_variable((const char **)environ, name);
    return entry ? *entry : NULL;
}

int settings_store_variable(const struct option_spec *spec, const char *value, void *field,
                            struct error *err) {
    if (value[0] == '=') {
        error_format(err, EINVAL, "the variable has no name");
        return error_remedy(err, "write --%s %s", spec->name, spec->value_name);
    }
    const char *entry = strchr(value, '=') ? value : host_variable(value);
    if (!entry) return 0;

    struct words *env = field;
    const char **earlier = find_variable(env->items, entry);
    if (!earlier) return words_append(env, entry, err);
    *earlier = entry;
    return 0;
}

int settings_complete(struct settings *settings, struct error *err) {
    settings->sandbox.size = sizeof settings->sandbox;
    if (settings->cold) settings->sandbox.flags |= KILN_SANDBOX_COLD;
    if (settings->job.soft_signal && !settings->job.soft_timeout_ms) {
        error_format(err, EINVAL, "--soft-signal would never be sent");
        return error_remedy(err, "add --soft-timeout TIME");
    }
    if (settings->traces && settings->skips_audit) {
        error_format(err, EINVAL, "--trace adds to the audit log, which --no-audit turns off");
        return error_remedy(err, "leave one of them out");
    }
    if (!settings->terminal || find_variable(settings->env.items, "TERM")) return 0;
    return words_append(&settings->env, OR_DEFAULT(host_variable("TERM"), "TERM=xterm"), err);
}

bool settings_has(const struct settings *settings, const char *option) {
    for (size_t i = 0; i < settings->given.count; i++)
        if (strcmp(settings->given.items[i], option) == 0) return true;
    return false;
}

void settings_free(struct settings *settings) {
    mount_choices_free(&settings->mounts);
    precheck_free(&settings->precheck);
    network_choices_free(&settings->network);
    words_free(&settings->secret.hosts);
    words_free(&settings->given);
    words_free(&settings->remote.metadata);
    words_free(&settings->remote.removals);
    words_free(&settings->env);
    words_free(&settings->image.arguments);
    words_free(&settings->puts);
    words_free(&settings->gets);
}

static int store_device(const struct option_spec *spec, const char *text, void *field, struct error *err) {
    (void)spec;
    struct settings *settings = CONTAINER_OF(field, struct settings, devices);
    size_t len = strlen(settings->devices);
    settings->sandbox.devices = settings->devices;
    if (text[0] && text_format(settings->devices + len, sizeof settings->devices - len, "%s%s",
                               len ? "," : "", text) == 0)
        return 0;
    return error_set(err, EINVAL, "%s",
                     text[0] ? "that is too many devices" : "give a PCI address, such as 0000:01:00.0");
}

static const struct option_spec sandbox_specs[] = {
    {"image", "NAME", "the image to start from (default: base, or for cells code-interpreter)",
     TEXT(sandbox.image)},
    {"cpus", "N", "virtual CPUs (default: 1)", NUMBER(sandbox.cpus, quantity_count, 1)},
    {"memory", "SIZE", "memory (default: 512M)", NUMBER(sandbox.memory_bytes, quantity_bytes, MIB)},
    {"disk", "SIZE", "writable disk (default: 4G)", NUMBER(sandbox.disk_bytes, quantity_bytes, MIB)},
    {"snapshot", "NAME", "start as a copy of this snapshot, in place of an image", TEXT(sandbox.snapshot)},
    {"cold", NULL, "boot, using no template; with --snapshot, from its disk alone", FLAG(cold)},
    {"device", "PCI-ADDRESS", "give it this device of the host's, such as a GPU; repeatable",
     INTO(devices, store_device)},
    {0},
};

/* Of a served sandbox, these are the operator's to set. */
static const struct option_spec machine_specs[] = {
    {"disk-rate", "SIZE", "most disk bytes a second", NUMBER(sandbox.disk_bytes_per_s, quantity_rate, KIB)},
    {"disk-iops", "N", "most disk operations a second", NUMBER(sandbox.disk_ops_per_s, quantity_count, 1)},
    {"lifetime", "TIME", "end the VM this long after its start", NUMBER(sandbox.lifetime_ms, quantity_ms, 0)},
    {"grace", "TIME", "how long to wait for a guest after a timeout (default: 10s)",
     NUMBER(sandbox.grace_ms, quantity_ms, 1)},
    {"backend", "NAME", BACKEND_HELP " (default: auto)", TEXT(sandbox.backend)},
    {0},
};

static const struct option_spec own_specs[] = {
    {"rootfs", "PATH", "boot this disk image, folder or tarball in place of an image", TEXT(sandbox.rootfs)},
    {"kernel", "FILE", "with this kernel; the rootfs must be baked", TEXT(sandbox.kernel)},
    {"initrd", "FILE", "and this initrd", TEXT(sandbox.initrd)},
    {"kernel-args", "TEXT", "add this to the kernel's command line", TEXT(sandbox.kernel_args)},
    {"attach", "SOCKET|cid:N", "start no VM: drive one that is running a baked image", TEXT(attach)},
    {"secret-file", "FILE", "the secret that its image was baked with", TEXT(secret_file)},
    {"kill-command", "LINE", "a shell line that ends it, should its guest stop obeying", TEXT(kill_command)},
    {0},
};

static const struct option_spec bake_specs[] = {
    {"output", "PATH", "write the result here, and leave SOURCE as it is", TEXT(output)},
    {"service", NULL, "keep systemd as PID 1, and add the supervisor as a service", FLAG(service)},
    {"secret-file", "FILE", "obey only hosts that know the secret in this file", TEXT(secret_file)},
    {0},
};

static const struct option_spec job_specs[] = {
    {"env", "NAME[=VALUE]", "set a variable, or pass on the host's; repeatable",
     INTO(env, settings_store_variable)},
    {"workdir", "PATH", "where it starts (default: the image's, else home)", TEXT(job.workdir)},
    {"user", "USER[:GROUP]", "who runs it (default: the image's user)", TEXT(job.user)},
    {"tty", NULL, "run it on a terminal", FLAG(terminal), .letter = 't'},
    {0},
};

static const struct option_spec limit_specs[] = {
    {"timeout", "TIME", "kill it after this long, and exit 124", NUMBER(job.timeout_ms, quantity_ms, 0)},
    {"soft-timeout", "TIME", "warn after this long", NUMBER(job.soft_timeout_ms, quantity_ms, 0)},
    {"soft-signal", "SIGNAL", "send it this at the soft timeout",
     NUMBER(job.soft_signal, quantity_signal, 1)},
    {"cpu-time", "TIME", "kill it after this much CPU time", NUMBER(job.cpu_time_ms, quantity_ms, 0)},
    {"max-processes", "N", "most processes and threads (default: one a MiB of memory)",
     NUMBER(job.max_processes, quantity_count, 1)},
    {"max-output", "SIZE", "kill it after this much stdout and stderr",
     NUMBER(job.max_output_bytes, quantity_bytes, 1)},
    {0},
};

static const struct option_spec copy_specs[] = {
    {"put", "HOST:GUEST", "copy a file or folder in, before the command; repeatable",
     INTO(puts, option_list)},
    {"get", "GUEST:HOST", "copy one out afterwards, even after a failure; repeatable",
     INTO(gets, option_list)},
    {0},
};

static const struct option_spec audit_specs[] = {
    {"trace", NULL, "also log the processes that start and the files that change", FLAG(traces)},
    {"no-audit", NULL, "log nothing of this run", FLAG(skips_audit)},
    {0},
};

static const struct option_spec reporting_specs[] = {
    {"report", "FILE", "write how it ended and what it used, as JSON", TEXT(report)},
    {0},
};

static const struct option_spec quiet_specs[] = {
    {"quiet", NULL, "print errors only: no progress, notes or warnings", FLAG(quiet), .letter = 'q'},
    {0},
};

static const struct option_spec json_specs[] = {{"json", NULL, "print JSON", FLAG(json)}, {0}};
static const struct option_spec help_specs[] = {{"help", NULL, "show this help", FLAG(help), .letter = 'h'},
                                                {0}};
static const struct option_spec version_specs[] = {{"version", NULL, "show the version", FLAG(version)}, {0}};

const struct option_group settings_sandbox = {"The sandbox", sandbox_specs};
const struct option_group settings_machine = {NULL, machine_specs};
const struct option_group settings_own = {"Your own VM", own_specs};
const struct option_group settings_bake = {"Baking", bake_specs};
const struct option_group settings_job = {"The command", job_specs};
const struct option_group settings_limits = {"The command's limits", limit_specs};
const struct option_group settings_copies = {"Files", copy_specs};
const struct option_group settings_audit = {"The audit log", audit_specs};
const struct option_group settings_help = {"General", help_specs};
const struct option_group settings_reporting = {NULL, reporting_specs};
const struct option_group settings_quiet = {NULL, quiet_specs};
const struct option_group settings_json = {NULL, json_specs};
const struct option_group settings_version = {NULL, version_specs};

const struct option_group *const settings_one_shot[] = {
    &settings_sandbox,
    &settings_mounts,
    &settings_machine,
    &settings_job,
    &settings_limits,
    &settings_copies,
    NETWORK_OPTIONS,
    &settings_own,
    &settings_audit,
    &settings_help,
    &settings_reporting,
    &settings_quiet,
    NULL,
};
