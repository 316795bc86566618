#include "host/cli/map/task.h"

#include "host/cli/host_path.h"
#include "host/cli/map/artifacts.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <string.h>

#define DEFAULT_RETRIES 2
#define DEFAULT_KEPT_OUTPUT_BYTES MIB
#define MAX_KEPT_OUTPUT_BYTES (64 * MIB)
#define MAX_FUNCTION_BYTES (8 * MIB)

static const struct option_spec job_specs[] = {
    {"env", "NAME[=VALUE]", "set a variable, or pass on the host's; repeatable",
     INTO(env, settings_store_variable)},
    {"workdir", "PATH", "where each item starts (default: the image's, else home)", TEXT(job.workdir)},
    {"user", "USER[:GROUP]", "who runs the items (default: the image's user)", TEXT(job.user)},
    {0},
};

static const struct option_spec copy_specs[] = {
    {"put", "HOST:GUEST", "copy a file or folder into each sandbox; repeatable", INTO(puts, option_list)},
    {"get", "GUEST:NAME", "copy one out after each item, into its folder; repeatable",
     INTO(gets, option_list)},
    {0},
};

const struct option_group settings_map_job = {NULL, job_specs};
const struct option_group settings_map_copies = {"Files", copy_specs};

static int refuse(const char *cause, const char *remedy, struct error *err) {
    error_format(err, EINVAL, "%s", cause);
    return error_remedy(err, "%s", remedy);
}

static int check_for_server(const struct task *task, const struct settings *settings, struct error *err) {
    static const char *const operators = "leave it out: that is for the server's operator to set";
    static const char *const as_command = "leave it out, or run the function's file as a command";
    const struct kiln_sandbox_options *sandbox = &settings->sandbox;
    const struct network_choices *network = &settings->network;
    const struct {
        bool is_given;
        const char *name, *remedy;
    } options[] = {
        {sandbox->rootfs, "--rootfs", "build a template on the server, and name it with --image"},
        {sandbox->backend, "--backend", operators},
        {sandbox->disk_bytes_per_s, "--disk-rate", operators},
        {sandbox->disk_ops_per_s, "--disk-iops", operators},
        {network->resolver, "--resolver", operators},
        {network->proxy, "--proxy", operators},
        {network->max_connections, "--max-connections", operators},
        {network->max_bytes, "--max-traffic", operators},
        {network->authority, "--ca-file", operators},
        {settings->skips_audit, "--no-audit", "leave it out: a server logs all that it runs"},
        {!task->argv && settings->job.user, "--user for a --function", as_command},
        {!task->argv && network->leases.count, "--lease for a --function", as_command},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (!options[i].is_given) continue;
        error_format(err, EINVAL, "a map with --server takes no %s", options[i].name);
        return error_remedy(err, "%s", options[i].remedy);
    }
    return sandbox->image && sandbox->snapshot
               ? refuse("a snapshot has its own image", "leave --image out", err)
               : 0;
}

int task_check_settings(const struct task *task, struct settings *settings, struct error *err) {
    const struct kiln_job_options *job = &settings->job;
    if (!task->argv && (job->cpu_time_ms || job->max_processes || job->soft_signal))
        return refuse("--cpu-time, --max-processes and --soft-signal are for a command, and not a function",
                      "use --timeout, or run the function's file as a command", err);
    if (settings->gets.count && !settings->map.artifacts)
        return refuse("what --get fetches has nowhere to go", "add --artifacts FOLDER", err);
    if (settings->map.uses_server && check_for_server(task, settings, err) < 0) return -1;
    return settings_complete(settings, err);
}

static int settle_choices(struct settings *settings, bool has_command, struct error *err) {
    struct map_choices *map = &settings->map;
    if (has_command == (map->function != NULL))
        return refuse(has_command ? "there is both a command and a --function" : "there is nothing to run",
                      "write kiln map INPUT -- CMD [ARG...], or kiln map INPUT --function FILE:NAME", err);
    if (map->resumes && !map->journal)
        return refuse("--resume has no journal to go on from", "add --journal FILE, to the first run too",
                      err);
    if (map->concurrency > MAX_CONCURRENCY)
        return refuse("--concurrency is too high", "give at most 1024", err);
    if (map->kept_output_bytes > MAX_KEPT_OUTPUT_BYTES)
        return refuse("--keep-output is more than 64M", "write more than that to a file, and --get it", err);

    if (mount_choices_written(&settings->mounts)) {
        if (map->concurrency > 1)
            return refuse("a volume has one writer at a time",
                          "add :ro to --volume, or leave --concurrency out", err);
        map->concurrency = 1;
    }

    map->per_sandbox = OR_DEFAULT(map->per_sandbox, 1);
    if (!settings_has(settings, "retries")) map->retries = DEFAULT_RETRIES;
    if (!settings_has(settings, "keep-output")) map->kept_output_bytes = DEFAULT_KEPT_OUTPUT_BYTES;
    struct kiln_sandbox_options *sandbox = &settings->sandbox;
    if (map->function && !sandbox->snapshot && !sandbox->rootfs)
        sandbox->image = OR_DEFAULT(sandbox->image, "code-interpreter");
    return 0;
}

/* It is read once, so that an edit cannot change a map that is under way. */
static int read_function(struct task *task, const char *text, struct error *err) {
    const char *colon = strrchr(text, ':');
    if (!colon || colon == text || !colon[1])
        return refuse("it does not name both a file and a function", "write it as in task.py:main", err);
    task->function_file = strndup(text, (size_t)(colon - text));
    task->function_name = strdup(colon + 1);
    if (!task->function_file || !task->function_name) return error_no_memory(err);

    AUTO_CLOSE int fd = open(task->function_file, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : 1;
    while (got > 0 && task->function_source.len <= MAX_FUNCTION_BYTES)
        got = buffer_read(&task->function_source, fd, 64 * KIB);
    if (got < 0) return error_errno(err, "read %s", task->function_file);
    if (got) return refuse("the file is larger than 8 MiB", "bring its data in with --put", err);
    struct bytes source = buffer_bytes(&task->function_source);
    if (source.len == 0 || !memchr(source.data, '\0', source.len)) return 0;
    return refuse("the file has NUL bytes, as one in UTF-16 does", "save it as UTF-8", err);
}

int task_make(struct task *task, struct settings *settings, const char *const *argv, struct error *err) {
    *task = (struct task){.settings = settings, .argv = argv[0] ? argv : NULL};
    const struct map_choices *map = &settings->map;
    if (settle_choices(settings, task->argv, err) < 0 || task_check_settings(task, settings, err) < 0)
        return -1;
    if (map->function && read_function(task, map->function, err) < 0)
        return error_wrap(err, "--function %s", map->function);
    if (map->artifacts && !(task->artifacts = host_path_resolve(map->artifacts)))
        return error_errno(err, "--artifacts %s", map->artifacts);

    AUTO(copy_plan_free) struct copy_plan gets = {0};
    if (artifacts_plan(&gets, "1", &settings->gets, err) < 0) return -1;
    return copy_plan_make(&task->puts, COPY_PUT, &settings->puts, err);
}

void task_free(struct task *task) {
    free(task->function_file);
    free(task->function_name);
    buffer_free(&task->function_source);
    copy_plan_free(&task->puts);
    free(task->artifacts);
}
