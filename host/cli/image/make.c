/* `kiln image build`, `import` and `commit`: the ways to make an image of your own. */
#include "host/cli/image/commands.h"
#include "host/cli/image/task.h"
#include "host/cli/library.h"
#include "host/cli/remote/ask.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"
#include <string.h>

static const struct option_spec result_specs[] = {
    {"tag", "NAME", "what to call it", TEXT(image.tag), .letter = 't'},
    {"start", "LINE", "a shell line that starts its services, or none", TEXT(image.start)},
    {"ready", "LINE", "one that succeeds once they are up, or none", TEXT(image.ready)},
    {"cpus", "N", "its sandboxes' default, which the build has too", NUMBER(sandbox.cpus, quantity_count, 1)},
    {"memory", "SIZE", "likewise", NUMBER(sandbox.memory_bytes, quantity_bytes, MIB)},
    {"disk", "SIZE", "likewise", NUMBER(sandbox.disk_bytes, quantity_bytes, MIB)},
    {"backend", "NAME", "what runs the build's VMs (default: auto)", TEXT(sandbox.backend)},
    {0},
};

static const struct option_spec registry_specs[] = {
    {"pull", NULL, "ask again what a tag stands for", FLAG(image.pull)},
    {"plain-http", NULL, "allow a registry without TLS, as on loopback", FLAG(image.plain_http)},
    {"ca-file", "FILE", "also trust these authorities in registries and URLs", PATH(network.authority)},
    {"resolver", "ADDR[:PORT]", "the DNS server to ask (default: the host's)", TEXT(network.resolver)},
    {"proxy", "URL", "dial through this http:// or socks5:// proxy", TEXT(network.proxy)},
    {0},
};

static const struct option_group result_options = {"The image", result_specs},
                                 registry_options = {"Registries", registry_specs};

static int make(const struct settings *settings, json_t *task) {
    if (settings->image.tag) {
        if (json_object_set_new(task, "name", json_string(settings->image.tag)) < 0) json_decref(TAKE(task));
        return task_make_image(settings, task);
    }
    json_decref(task);
    return say_failure(&(struct error){EINVAL, "the image has no name", "add --tag NAME"});
}

/* ---- Build ---- */

static int run_build(struct settings *settings, char **operands) {
    json_t *arguments = json_object();
    for (const char **each = settings->image.arguments.items; each && *each; each++)
        if (json_object_setn_new(arguments, *each, strcspn(*each, "="), json_string(strchr(*each, '=') + 1)) <
            0)
            json_decref(TAKE(arguments));
    return make(settings,
                json_pack("{ss ss ss* so}", "action", "build", "context", OR_DEFAULT(operands[0], "."),
                          "file", settings->image.file, "arguments", arguments));
}

const struct command command_image_build = {
    .path = "kiln image build",
    .operands = "[FOLDER]",
    .summary = "Build an image from a Dockerfile, running its steps in microVMs",
    .details = "FOLDER, by default this one, is what COPY and ADD read. FROM takes one of kiln's\n"
               "images, such as base, or one in a registry. ENTRYPOINT and CMD are the start\n"
               "command, and HEALTHCHECK the readiness check, unless options say otherwise.\n"
               "\n"
               "The exit status is 1 if a step or the readiness check fails, and else 125.\n"
               "\n"
               "Example:\n"
               "  kiln image build --tag app . && kiln run --image app -- ls\n",
    .options = OPTIONS(
        &result_options,
        GROUP(
            "The steps",
            {"file", "FILE", "the Dockerfile (default: the one in FOLDER)", PATH(image.file), .letter = 'f'},
            {"build-arg", "NAME[=VALUE]", "the value of an ARG; repeatable",
             INTO(image.arguments, settings_store_variable)},
            {"target", "STAGE", "stop at this stage", TEXT(image.target)},
            {"no-cache", NULL, "run every step again", FLAG(image.no_cache)},
            {"timeout", "TIME", "the most that a step may take", NUMBER(job.timeout_ms, quantity_ms, 0)},
            {"allow", "RULE", "let steps reach only this; repeatable", INTO(network.allow, option_list)},
            {"network", "MODE", "nat (the default) for the public internet, or none", TEXT(network.mode)},
            {"deny", "RANGE", "take an address or a range out of nat", INTO(network.deny, option_list)}),
        &registry_options, &settings_help, &settings_quiet),
    .most_operands = 1,
    .run = run_build,
};

/* ---- Import ---- */

static int run_import(struct settings *settings, char **operands) {
    return make(settings, json_pack("{ss ss}", "action", "import", "source", operands[0]));
}

const struct command command_image_import = {
    .path = "kiln image import",
    .operands = "SOURCE",
    .summary = "Make an image of one in a registry, an archive or a folder",
    .details = "SOURCE is an OCI layout, an archive of one, what `docker save` or `kiln image\n"
               "export` wrote, a tarball of a root, or else a name such as python:3.12. With\n"
               "docker:// before it, it is always a name. Logins are those of `docker login`.\n",
    .synonyms = SYNONYMS("pull", "load"),
    .options = OPTIONS(&result_options,
                       GROUP(NULL, {"target", "NAME", "which of several in SOURCE", TEXT(image.target)}),
                       &registry_options, &settings_help, &settings_quiet),
    .least_operands = 1,
    .most_operands = 1,
    .run = run_import,
};

/* ---- Commit ---- */

struct search {
    const char *name;
    bool is_found;
};

static void on_snapshot(const struct kiln_snapshot *snapshot, void *data) {
    struct search *search = data;
    search->is_found |= strcmp(snapshot->name, search->name) == 0;
}

static bool is_snapshot_here(const char *name) {
    AUTO(library_close) kiln_broker *broker = NULL;
    struct search search = {.name = name};
    if (library_open(&broker, &(struct error){0}) == 0)
        kiln_snapshot_list(broker, on_snapshot, &search, NULL);
    return search.is_found;
}

static int commit(const struct settings *settings, const char *snapshot) {
    return make(settings, json_pack("{ss ss}", "action", "commit", "snapshot", snapshot));
}

/* A paused sandbox is a snapshot already. One that runs is saved for as long as this takes. */
static int run_commit(struct settings *settings, char **operands) {
    if (!settings->image.tag || is_snapshot_here(operands[0])) return commit(settings, operands[0]);
    AUTO(body_free) struct body body = {0};
    json_auto_t *saved = NULL;
    struct error err;
    body_value(&body, "memory", json_false());
    if (ask(&(struct request){"POST", E2B_SANDBOX "/snapshots", {operands[0]}, .body = &body}, &saved, &err) <
        0) {
        error_format_context(&err, "no snapshot has the id %.100s, and as for a sandbox", operands[0]);
        return say_failure(&err);
    }
    AUTO_FREE char *id = strndup(text_at(saved, "snapshotID"), strcspn(text_at(saved, "snapshotID"), ":"));
    if (!id) return say_failure(&NO_MEMORY);
    int status = is_snapshot_here(id)
                     ? commit(settings, id)
                     : say_failure(&(struct error){ENOENT, "the server keeps its sandboxes in another home",
                                                   "run this with the server's KILN_HOME"});
    if (ask(&(struct request){"DELETE", "/templates/{}", .values = {id}}, NULL, &err) < 0)
        say("the snapshot %s is left: %s", id, err.message);
    return status;
}

const struct command command_image_commit = {
    .path = "kiln image commit",
    .operands = "ID",
    .summary = "Make an image of a sandbox's or a snapshot's disk",
    .details = "The sandbox runs on. Its processes, its volumes and the variables that it was\n"
               "created with are not in the image.\n",
    .options = OPTIONS(&result_options, &settings_help, &settings_quiet),
    .least_operands = 1,
    .most_operands = 1,
    .run = run_commit,
};
