#include "host/cli/remote/sandbox_body.h"

#include "host/cli/remote/network_body.h"
#include "host/service/volumes/catalogue.h"
#include <string.h>

static int store_pair(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    if (value[0] != '=' && strchr(value, '=')) return option_list(spec, value, field, err);
    error_format(err, EINVAL, "'%s' is not a key and a value", value);
    return error_remedy(err, "write --%s %s", spec->name, spec->value_name);
}

static const struct option_spec served_specs[] = {
    {"env", "NAME[=VALUE]", "set a variable for all its commands; repeatable",
     INTO(env, settings_store_variable)},
    {"metadata", "KEY=VALUE", "label it; repeatable", INTO(remote.metadata, store_pair)},
    {"trace", NULL, "audit the processes it starts and the files it changes", FLAG(remote.trace)},
    {0},
};

static const struct option_spec network_specs[] = {
    {"allow", "RULE", "let it reach only HOST[:PORT], *.DOMAIN, a CIDR range, or pypi, npm, debian or github",
     INTO(network.allow, option_list)},
    {"network", "MODE", "none, nat for all that the server allows (the default), or bridge:NAME",
     TEXT(network.mode)},
    {"deny", "RANGE", "take an address or a range out of nat", INTO(network.deny, option_list)},
    {0},
};

const struct option_group settings_served = {NULL, served_specs};
const struct option_group settings_served_network = {"The network", network_specs};

int sandbox_body_describe(struct body *body, const struct settings *settings, struct error *err) {
    const struct kiln_sandbox_options *sandbox = &settings->sandbox;
    if (sandbox->image && sandbox->snapshot) {
        error_format(err, EINVAL, "a snapshot has its own image");
        return error_remedy(err, "leave --image out");
    }
    body_text(body, "template", OR_DEFAULT(sandbox->snapshot, sandbox->image));
    body_count(body, "cpus", sandbox->cpus);
    body_count(body, "memory_bytes", sandbox->memory_bytes);
    body_count(body, "disk_bytes", sandbox->disk_bytes);
    body_text(body, "devices", sandbox->devices);
    body_flag(body, "cold", settings->cold);
    if (settings->mounts.count) body_value(body, "volumes", value_of_mounts(settings->mounts.list));
    body_pairs(body, "env", settings->env.items);
    body_pairs(body, "metadata", settings->remote.metadata.items);
    body_flag(body, "trace", settings->remote.trace);
    if (network_body_describe(body, settings, err) < 0) return -1;
    return body->failure.code ? ERROR_RESULT(*err = body->failure) : 0;
}
