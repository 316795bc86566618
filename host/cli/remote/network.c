/* `kiln network`: shows what a sandbox of the server's may reach, and changes that. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/network_body.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

static void add_rows(json_t *table, const char *kind, const json_t *words) {
    for (size_t i = 0; i < json_array_size(words); i++)
        TABLE_ADD(table, kind, OR_DEFAULT(json_string_value(json_array_get(words, i)), ""));
}

static void show_network(const json_t *network) {
    const json_t *ceiling = json_object_get(network, "ceiling"),
                 *failures = json_object_get(network, "failures");
    json_auto_t *table = json_array();
    const char *host;
    json_t *unused;
    if (text_at(network, "bridge")[0]) {
        TABLE_ADD(table, "bridge", text_at(network, "bridge"));
        show_table(table);
        return;
    }
    if (!json_array_size(json_object_get(network, "allow"))) TABLE_ADD(table, "allow", "(nothing)");
    add_rows(table, "allow", json_object_get(network, "allow"));
    add_rows(table, "deny", json_object_get(network, "deny"));
    add_rows(table, "secret", json_object_get(network, "secrets"));
    json_object_foreach(json_object_get(network, "headers"), host, unused)
        TABLE_ADD(table, "headers for", host);
    if (!json_array_size(json_object_get(ceiling, "allow"))) TABLE_ADD(table, "server allows", "(nothing)");
    add_rows(table, "server allows", json_object_get(ceiling, "allow"));
    add_rows(table, "server denies", json_object_get(ceiling, "deny"));
    for (size_t i = 0; i < json_array_size(failures); i++)
        TABLE_ADD(table, "failed", text_at(json_array_get(failures, i), "message"));
    show_table(table);
}

/* Returns the method, or NULL. */
static const char *describe_change(const struct settings *settings, struct body *body, struct error *err) {
    AUTO(network_plan_free) struct network_plan plan;
    AUTO(words_free_owned) struct words removed = {0};
    if (network_plan_make(&plan, &settings->network, err) < 0) return NULL;
    if (plan.bridge) {
        error_format(err, EINVAL, "a sandbox gets its card on a bridge when it starts");
        error_format_remedy(err, "give this to `kiln create`");
        return NULL;
    }
    if (settings->network.mode && !plan.allow.count) return "PUT";
    for (size_t i = 0; i < settings->remote.removals.count; i++)
        if (words_split(&removed, settings->remote.removals.items[i], err) < 0) return NULL;
    if (removed.count) body_texts(body, "remove", removed.items);
    network_body_lists(body, &plan);
    return body->object ? "PATCH" : "GET";
}

static int run_network(struct settings *settings, char **operands) {
    AUTO(body_free) struct body body = {0};
    json_auto_t *network = NULL;
    struct error err;
    const char *method = describe_change(settings, &body, &err);
    words_free(&settings->remote.removals);
    if (!method ||
        ask(&(struct request){method, SANDBOX "/network", {operands[0]}, .body = body.object ? &body : NULL},
            &network, &err) < 0)
        return say_failure(&err);
    if (settings->json)
        show_json(network);
    else if (!settings->quiet)
        show_network(network);
    return 0;
}

static const struct option_spec own_specs[] = {
    {"allow", "RULE", "also let it reach this", INTO(network.allow, option_list)},
    {"deny", "RANGE", "take an address or a range out of nat", INTO(network.deny, option_list)},
    {"secret", "NAME", "allow this secret's hosts, and add it to requests to them",
     INTO(network.secrets, option_list)},
    {"remove", "WORD", "take away a rule, a secret, or a host's headers", INTO(remote.removals, option_list)},
    {"network", "MODE", "none takes all away; nat allows all that the server does", TEXT(network.mode)},
    {0},
};

const struct command command_network = {
    .path = "kiln network",
    .operands = "ID",
    .summary = "Show or change what a sandbox may reach",
    .details = "It also shows the server's own rules, which hold as well, and the latest connections\n"
               "that failed. A change closes the connections that it forbids.\n"
               "\n"
               "Example:\n"
               "  kiln network $id --allow pypi\n"
               "  kiln exec $id -- pip install requests\n"
               "  kiln network $id --remove pypi\n",
    .options = OPTIONS(&(const struct option_group){"Changes", own_specs}, &settings_help, &settings_json,
                       &settings_quiet),
    .least_operands = 1,
    .most_operands = 1,
    .run = run_network,
};
