/* `kiln create`: has the server start a sandbox that outlives this command. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/member.h"
#include "host/cli/remote/network_body.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/service/volumes/catalogue.h"
#include "protocol/base/cleanup.h"

static int store_pair(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    if (value[0] != '=' && strchr(value, '=')) return option_list(spec, value, field, err);
    error_format(err, EINVAL, "'%s' is not a key and a value", value);
    return error_remedy(err, "write --%s %s", spec->name, spec->value_name);
}

static void describe(const struct settings *settings, struct body *body) {
    const struct kiln_sandbox_options *sandbox = &settings->sandbox;
    body_text(body, "template", OR_DEFAULT(sandbox->snapshot, sandbox->image));
    body_count(body, "cpus", sandbox->cpus);
    body_count(body, "memory_bytes", sandbox->memory_bytes);
    body_count(body, "disk_bytes", sandbox->disk_bytes);
    body_text(body, "devices", sandbox->devices);
    body_flag(body, "cold", settings->cold);
    if (settings->mounts.count) body_value(body, "volumes", value_of_mounts(settings->mounts.list));
    ask_for_lifetime(settings, body);
    body_count(body, "soft_timeout_ms", settings->job.soft_timeout_ms);
    body_pairs(body, "env", settings->env.items);
    body_pairs(body, "metadata", settings->remote.metadata.items);
    body_flag(body, "auto_pause", settings->remote.auto_pause);
    body_flag(body, "auto_resume", settings->remote.auto_resume);
    body_flag(body, "trace", settings->remote.trace);
    body_flag(body, "private_ports", settings->remote.private_ports);
}

static int run_create(struct settings *settings, char **operands) {
    (void)operands;
    if (settings->sandbox.image && settings->sandbox.snapshot)
        return say_failure(&(struct error){EINVAL, "a snapshot has its own image", "leave --image out"});

    AUTO(body_free) struct body body = {0};
    describe(settings, &body);
    struct error err;
    json_auto_t *sandbox = NULL;
    if (network_body_describe(&body, settings, &err) < 0 ||
        ask_for_room(settings, (struct request){"POST", SANDBOXES, .body = &body}, &sandbox, &err) < 0)
        return say_failure(&err);
    if (settings->json)
        show_json(sandbox);
    else
        show_line(member_text(sandbox, "id"));
    return 0;
}

static const struct option_spec create_specs[] = {
    {"env", "NAME[=VALUE]", "set a variable for all its commands; repeatable",
     INTO(env, settings_store_variable)},
    {"soft-timeout", "TIME", "warn of each command that runs this long",
     NUMBER(job.soft_timeout_ms, quantity_ms, 0)},
    {"metadata", "KEY=VALUE", "label it; repeatable", INTO(remote.metadata, store_pair)},
    {"auto-pause", NULL, "pause it at the end of its lifetime, rather than end it", FLAG(remote.auto_pause)},
    {"auto-resume", NULL, "resume it when something calls into it", FLAG(remote.auto_resume)},
    {"trace", NULL, "audit the processes it starts and the files it changes", FLAG(remote.trace)},
    {0},
};

static const struct option_spec network_specs[] = {
    {"allow", "RULE", "let it reach only HOST[:PORT], *.DOMAIN, a CIDR range, or pypi, npm, debian or github",
     INTO(network.allow, option_list)},
    {"network", "MODE", "none, nat for all that the server allows (the default), or bridge:NAME",
     TEXT(network.mode)},
    {"deny", "RANGE", "take an address or a range out of nat", INTO(network.deny, option_list)},
    {"private-ports", NULL, "let only those with a token or a link open its ports",
     FLAG(remote.private_ports)},
    {0},
};

const struct command command_create = {
    .path = "kiln create",
    .synonyms = SYNONYMS("new", "start"),
    .summary = "Start a sandbox that lasts, and print its id",
    .details = "It lives for 5m unless --lifetime or `kiln extend` says otherwise. This and the\n"
               "commands that take an ID need `kiln serve` to be running.\n"
               "\n"
               "Example:\n"
               "  id=$(kiln create --memory 1G --lifetime 1h)\n"
               "  kiln exec $id -- python3 -c 'print(6 * 7)'\n"
               "  kiln kill $id\n",
    .options = OPTIONS(&settings_sandbox, &settings_mounts, &(const struct option_group){NULL, create_specs},
                       &(const struct option_group){"The network", network_specs}, &settings_secrets,
                       &settings_admission, &settings_help, &settings_json, &settings_quiet),
    .run = run_create,
};
