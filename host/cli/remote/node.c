/* `kiln node`: lists, drains and removes the nodes of a cluster. */
#include "host/cli/home.h"
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/operator.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"

#define NODES "/kiln/v1/nodes"

int operator_sign(struct request *request, struct seal *seal, struct error *err) {
    char home[PATH_MAX];
    if (home_find(home, err) < 0) return -1;
    if (seal_load(seal, home, false, err) < 0) return err->code == ENOENT ? 0 : -1;
    request->headers[0] = (struct http_header){OPERATOR_HEADER, seal->operator_token};
    return 0;
}

static struct phrase phrase_of_figure(const json_t *node, const char *name) {
    return json_is_integer(json_object_get(node, name)) ? phrase_of_count(count_at(node, name))
                                                        : phrase_of("-");
}

static struct phrase phrase_of_memory(const json_t *node) {
    const json_t *capacity = json_object_get(node, "capacity");
    if (!json_is_object(capacity)) return phrase_of("-");
    return phrase_of("%s/%s", phrase_of_bytes(count_at(json_object_get(node, "used"), "memory_bytes")).text,
                     phrase_of_bytes(count_at(capacity, "memory_bytes")).text);
}

static int list_nodes(struct settings *settings, char **operands) {
    (void)operands;
    struct error err;
    json_auto_t *nodes = NULL, *table = json_array();
    if (ask(&(struct request){"GET", .path = NODES}, &nodes, &err) < 0) return say_failure(&err);
    TABLE_ADD(table, "NAME", "STATE", "RUNNING", "PAUSED", "CPUS", "MEMORY", "BACKEND", "ADDRESS", "ROLE");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        TABLE_ADD(table, text_at(node, "name"), text_at(node, "state"),
                  phrase_of_figure(node, "running").text, phrase_of_figure(node, "paused").text,
                  phrase_of_figure(node, "cpus").text, phrase_of_memory(node).text, text_at(node, "backend"),
                  text_at(node, "address"), flag_at(node, "leader") ? "leader" : "");
    }
    if (settings->json)
        show_json(nodes);
    else
        show_table(table);
    return 0;
}

static void tell_progress(const json_t *event) {
    if (says(event, "type", "draining"))
        say("waiting for the sandboxes to come to rest: %s", phrase_of_figure(event, "running").text);
    else if (says(event, "type", "moved"))
        say("%s has moved to %s", text_at(event, "sandbox"), text_at(event, "node"));
    else if (says(event, "type", "left"))
        say("%s stays: %s", text_at(event, "sandbox"), text_at(event, "message"));
    else if (says(event, "type", "drained"))
        say("drained: %s moved, and %s left", phrase_of_figure(event, "moved").text,
            phrase_of_figure(event, "left").text);
}

static int drain_node(struct settings *settings, char **operands) {
    AUTO(body_free) struct body body = {0};
    AUTO(call_close) struct call call = {0};
    struct request request = {"POST", NODES "/{}/drain", {operands[0]}, .body = &body, .streams_reply = true};
    struct seal seal;
    struct error err;
    body_value(&body, "finish_ms", value_of_count(settings->operating.drain_ms));
    if (operator_sign(&request, &seal, &err) < 0 || call_start(&call, &request, &err) < 0)
        return say_failure(&err);
    for (;;) {
        json_auto_t *event = NULL;
        int status = call_take_line(&call, &event, &err);
        if (status == 0) error_format(&err, EPROTO, "the server has not said how the drain ended");
        if (says(event, "type", "error")) error_format(&err, EIO, "%s", text_at(event, "message"));
        if (status <= 0 || says(event, "type", "error")) return say_failure(&err);
        if (!settings->json)
            tell_progress(event);
        else if (!says(event, "type", "keepalive"))
            show_json(event);
        if (says(event, "type", "drained")) return 0;
    }
}

static int delete_as_operator(const char *path, const char *name) {
    struct request request = {"DELETE", path, .values = {name}};
    struct seal seal;
    struct error err;
    return operator_sign(&request, &seal, &err) < 0 || ask(&request, NULL, &err) < 0 ? say_failure(&err) : 0;
}

static int undrain_node(struct settings *settings, char **operands) {
    (void)settings;
    return delete_as_operator(NODES "/{}/drain", operands[0]);
}

static int remove_node(struct settings *settings, char **operands) {
    (void)settings;
    return delete_as_operator(NODES "/{}", operands[0]);
}

static const struct command command_node_ls = {
    .path = "kiln node ls",
    .synonyms = SYNONYMS("list", "status"),
    .summary = "List the nodes, with their state and load",
    .options = OPTIONS(&settings_help, &settings_json),
    .run = list_nodes,
};

static const struct command command_node_drain = {
    .path = "kiln node drain",
    .synonyms = SYNONYMS("cordon", "evacuate"),
    .operands = "NAME",
    .summary = "Pause a node's sandboxes, and move them to other nodes",
    .details = "The node starts no more sandboxes until `kiln node undrain`, or its restart.\n"
               "Those that cannot move are named, and stay there.\n",
    .options = OPTIONS(
        GROUP("Running sandboxes", {"finish", "TIME", "first let them end by themselves for this long",
                                    NUMBER(operating.drain_ms, quantity_ms, 1)}),
        &settings_help, &settings_json),
    .least_operands = 1,
    .most_operands = 1,
    .run = drain_node,
};

static const struct command command_node_undrain = {
    .path = "kiln node undrain",
    .synonyms = SYNONYMS("uncordon", "resume"),
    .operands = "NAME",
    .summary = "Let a drained node start sandboxes again",
    .least_operands = 1,
    .most_operands = 1,
    .run = undrain_node,
};

static const struct command command_node_rm = {
    .path = "kiln node rm",
    .synonyms = SYNONYMS("remove", "delete"),
    .operands = "NAME",
    .summary = "Forget a node that is not coming back",
    .details = "Its sandboxes, volumes and templates are then no longer listed or waited for.\n",
    .least_operands = 1,
    .most_operands = 1,
    .run = remove_node,
};

const struct command command_node = {
    .path = "kiln node",
    .synonyms = SYNONYMS("cluster", "nodes"),
    .summary = "List the nodes of a cluster, or drain one",
    .details = "All but `ls` need the cluster's key, and so the KILN_HOME of one of its nodes.\n",
    .subcommands = (const struct command *const[]){&command_node_ls, &command_node_drain,
                                                   &command_node_undrain, &command_node_rm, NULL},
};
