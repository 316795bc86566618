#include "host/api/mcp/tools.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define MAX_PARAMETERS 4
#define NAMES_BYTES 128
#define ROOM_FOR_END_BYTES 64

static const struct tool *const tools[] = {&tool_execute_code, &tool_run_command, &tool_read_file,
                                           &tool_write_file,   &tool_list_files,  &tool_close_sandbox};

static const struct parameter handle = {
    HANDLE, .description = "The sandbox to use, as an earlier reply named it. Leave it out only to start a "
                           "new sandbox, which has none of the earlier files and variables."};

const char *plain_text(const json_t *value) {
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static bool is_offered(const struct tool *tool, bool has_handles) {
    return has_handles || !tool->ends_sandbox;
}

const struct tool *tool_find(const char *name, bool has_handles) {
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        if (is_offered(tools[i], has_handles) && strcmp(tools[i]->name, name) == 0) return tools[i];
    return NULL;
}

struct parameters {
    const struct parameter *each[MAX_PARAMETERS + 1]; /* ends with NULL */
};

static struct parameters parameters_of(const struct tool *tool, bool has_handles) {
    struct parameters all = {0};
    size_t count = 0;
    for (; tool->parameters[count].name; count++) all.each[count] = &tool->parameters[count];
    if (has_handles && !tool->ends_sandbox) all.each[count] = &handle;
    return all;
}

static bool is_number(const struct parameter *parameter) {
    return parameter->kind == PARAMETER_SECONDS || parameter->kind == PARAMETER_COUNT;
}

static json_t *default_of(const struct parameter *parameter) {
    if (is_number(parameter)) return json_integer((json_int_t)parameter->fallback);
    return parameter->choices ? json_string(parameter->choices[0]) : NULL;
}

/* ---- Describing them. Some models' APIs take only the plainest of JSON Schema. ---- */

static bool has_network(const struct offer *offer) {
    return offer->is_bridged || (offer->allowed && offer->allowed[0]);
}

void offer_word_network(const struct offer *offer, char out[static NETWORK_WORDS_BYTES]) {
    if (offer->is_bridged || !has_network(offer)) {
        snprintf(out, NETWORK_WORDS_BYTES, "%s",
                 offer->is_bridged
                     ? "The sandbox is on the user's network."
                     : "There is no network, so nothing can be downloaded or installed from the internet.");
        return;
    }
    char *end = stpcpy(out, "Over TCP the sandbox can reach these, and nothing else:");
    const char *const *rule = offer->allowed;
    for (; *rule && (size_t)(end - out) + strlen(*rule) < NETWORK_WORDS_BYTES - ROOM_FOR_END_BYTES; rule++) {
        end = stpcpy(end, rule == offer->allowed ? " " : ", ");
        end = stpcpy(end, strcmp(*rule, "*") == 0 ? "the public internet" : *rule);
    }
    stpcpy(end, *rule ? ", and more." : ".");
}

static json_t *describe_parameter(const struct parameter *parameter) {
    static const char *const types[] = {[PARAMETER_TEXT] = "string",
                                        [PARAMETER_CONTENT] = "string",
                                        [PARAMETER_SECONDS] = "number",
                                        [PARAMETER_COUNT] = "integer"};
    json_t *choices = parameter->choices ? json_array() : NULL;
    for (const char *const *choice = parameter->choices; choice && *choice; choice++)
        json_array_append_new(choices, json_string(*choice));
    return json_pack("{ss ss so* so*}", "type", types[parameter->kind], "description", parameter->description,
                     "enum", choices, "default", default_of(parameter));
}

static json_t *describe(const struct tool *tool, const struct offer *offer) {
    char network[NETWORK_WORDS_BYTES] = "";
    if (tool->uses_network) offer_word_network(offer, network);
    json_t *properties = json_object(), *required = json_array();
    struct parameters all = parameters_of(tool, offer->has_handles);
    for (const struct parameter **each = all.each; *each; each++) {
        json_object_set_new(properties, (*each)->name, describe_parameter(*each));
        if ((*each)->is_required) json_array_append_new(required, json_string((*each)->name));
    }
    return json_pack("{ss ss ss++ s{ss so so} s{sb sb}}", "name", tool->name, "title", tool->title,
                     "description", tool->description, network[0] ? " " : "", network, "inputSchema", "type",
                     "object", "properties", properties, "required", required, "annotations", "readOnlyHint",
                     tool->only_reads, "openWorldHint", tool->uses_network && has_network(offer));
}

json_t *tools_describe(const struct offer *offer) {
    json_t *all = json_array();
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        if (is_offered(tools[i], offer->has_handles)) json_array_append_new(all, describe(tools[i], offer));
    return all;
}

/* ---- Reading arguments ---- */

static void add_name(char names[static NAMES_BYTES], const char *name) {
    size_t len = strlen(names);
    snprintf(names + len, NAMES_BYTES - len, "%s\"%s\"", len ? ", " : "", name);
}

/* Models often put a number in quotes. */
static json_t *read_number(const struct parameter *parameter, json_t *given, struct answer *answer) {
    json_auto_t *unquoted = plain_text(given) ? json_loads(plain_text(given), JSON_DECODE_ANY, NULL) : NULL;
    const json_t *value = OR_DEFAULT(unquoted, given);
    double number = json_number_value(value);
    bool is_count = parameter->kind == PARAMETER_COUNT;
    if (json_is_number(value) && number >= parameter->least && number <= parameter->most &&
        (!is_count || number == (double)(json_int_t)number))
        return json_real(number);
    answer_fail(answer, "\"%s\" must be a %s from %.16g to %.16g", parameter->name,
                is_count ? "whole number" : "number of seconds", parameter->least, parameter->most);
    return NULL;
}

static json_t *read_choice(const struct parameter *parameter, const char *given, struct answer *answer) {
    const char *meant = parameter->spell ? OR_DEFAULT(parameter->spell(given), given) : given;
    char names[NAMES_BYTES] = "";
    for (const char *const *choice = parameter->choices; *choice; choice++) {
        if (strcasecmp(*choice, meant) == 0) return json_string(*choice);
        add_name(names, *choice);
    }
    answer_fail(answer, "\"%s\" must be one of %s", parameter->name, names);
    return NULL;
}

static json_t *read_value(const struct parameter *parameter, json_t *given, struct answer *answer) {
    if (!given || json_is_null(given)) {
        if (parameter->is_required) answer_fail(answer, "\"%s\" must be given", parameter->name);
        return default_of(parameter);
    }
    if (is_number(parameter)) return read_number(parameter, given, answer);
    if (!json_is_string(given))
        answer_fail(answer, "\"%s\" must be a string", parameter->name);
    else if (parameter->kind == PARAMETER_TEXT && !plain_text(given))
        answer_fail(answer, "\"%s\" cannot hold a NUL character; write an escape for it", parameter->name);
    else
        return parameter->choices ? read_choice(parameter, json_string_value(given), answer)
                                  : json_incref(given);
    return NULL;
}

json_t *tool_read_arguments(const struct tool *tool, bool has_handles, json_t *given, struct answer *answer) {
    json_auto_t *arguments = json_object(), *strays = json_copy(given);
    char names[NAMES_BYTES] = "";
    struct parameters all = parameters_of(tool, has_handles);
    for (const struct parameter **each = all.each; *each; each++) {
        const char *name = (*each)->name;
        json_object_set_new(arguments, name, read_value(*each, json_object_get(given, name), answer));
        json_object_del(strays, name);
        add_name(names, name);
    }
    if (json_object_size(strays))
        answer_fail(answer, "there is no argument \"%.100s\"; %s takes %s",
                    json_object_iter_key(json_object_iter(strays)), tool->name, names);
    if (!arguments) answer_fail(answer, "%s", NO_MEMORY.message);
    if (!answer->is_error) return TAKE(arguments);
    answer_note(answer, "nothing was done. Correct the arguments, and call %s again", tool->name);
    return NULL;
}
