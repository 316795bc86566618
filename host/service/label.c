#include "host/service/label.h"

#include "host/disk/members.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define MAX_LABEL_BYTES (60 * KIB)
#define MAX_TAG_BYTES 1024
#define LINE_BYTES 2000
#define OWN_VARIABLES 3

static PRINTF_LIKE(2) int add_variable(char ***next, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int len = vasprintf(*next, format, args);
    va_end(args);
    if (len < 0) **next = NULL;
    *next += len >= 0;
    return len;
}

static int add_variables(char ***next, json_t *variables, struct error *err) {
    const char *name;
    json_t *value;
    json_object_foreach(variables, name, value) {
        if (!name[0] || strchr(name, '='))
            return error_set(err, EINVAL, "\"%.100s\" is no variable's name", name);
        if (add_variable(next, "%s=%s", name, json_string_value(value)) < 0) return error_no_memory(err);
    }
    return 0;
}

int variables_make(char ***env, const struct tenant *tenant, json_t *own, struct error *err) {
    json_t *shared = tenant ? tenant->wishes.env : NULL;
    const json_t *licence = tenant ? tenant->wishes.licence : NULL;
    const json_t *secrets = flag_at(licence, "names_secrets") ? json_object_get(licence, "secrets") : NULL;
    char **next = *env = calloc(OWN_VARIABLES + json_array_size(secrets) + json_object_size(shared) +
                                    json_object_size(own) + 1,
                                sizeof **env);
    if (!next || (tenant && (add_variable(&next, "E2B_SANDBOX=true") < 0 ||
                             add_variable(&next, "E2B_SANDBOX_ID=%s", tenant->id) < 0 ||
                             add_variable(&next, "E2B_TEMPLATE_ID=%s", tenant->wishes.template) < 0)))
        return error_no_memory(err);
    for (size_t i = 0; i < json_array_size(secrets); i++) {
        const char *name = json_string_value(json_array_get(secrets, i));
        if (add_variable(&next, "%s=" KILN_PLACEHOLDER("%s"), name, name) < 0) return error_no_memory(err);
    }
    return add_variables(&next, shared, err) < 0 ? -1 : add_variables(&next, own, err);
}

void variables_free(char ***env) {
    for (char **variable = *env; variable && *variable; variable++) free(*variable);
    free(TAKE(*env));
}

/* A command can be far longer than a label. Such a one is listed by its start alone. */
static int make_label(struct command_words *words, const struct process_order *order,
                      const struct kiln_job_options *options, struct error *err) {
    bool is_terminal = options->flags & KILN_JOB_TERMINAL;
    if (order->tag && strlen(order->tag) > MAX_TAG_BYTES)
        return error_set(err, EINVAL, "a tag may have at most %d bytes", MAX_TAG_BYTES);
    words->label =
        json_pack("{sO sO? so so ss? sb sb so sI sI}", "argv", order->argv, "env", order->env, "user",
                  value_of_text(options->user), "workdir", value_of_text(options->workdir), "tag", order->tag,
                  "terminal", is_terminal, "input", is_terminal || options->flags & KILN_JOB_INPUT, "started",
                  value_of_time(time_now_ms()), "soft_timeout_ms", (json_int_t)options->soft_timeout_ms,
                  "timeout_ms", (json_int_t)options->timeout_ms);
    if (json_dumpb(words->label, NULL, 0, JSON_COMPACT) > MAX_LABEL_BYTES) {
        AUTO_FREE char *line = label_command_line(order->argv);
        json_object_set_new(words->label, "argv", json_pack("[o]", value_of_text(line)));
        json_object_set_new(words->label, "env", json_null());
    }
    words->label_text = json_dumps(words->label, JSON_COMPACT);
    return words->label_text ? 0 : error_no_memory(err);
}

int command_words_make(struct command_words *words, const struct tenant *tenant,
                       const struct process_order *order, struct kiln_job_options *options,
                       struct error *err) {
    size_t count = json_array_size(order->argv);
    if (!(words->argv = calloc(count + 1, sizeof *words->argv))) return error_no_memory(err);
    for (size_t i = 0; i < count; i++) words->argv[i] = json_string_value(json_array_get(order->argv, i));
    if (variables_make(&words->env, tenant, order->env, err) < 0 ||
        make_label(words, order, options, err) < 0)
        return -1;
    options->argv = words->argv;
    options->env = (const char *const *)words->env;
    options->label = words->label_text;
    return 0;
}

void command_words_free(struct command_words *words) {
    variables_free(&words->env);
    free(words->argv);
    free(words->label_text);
    json_decref(words->label);
}

json_t *label_for_audit(json_t *label, json_t *argv) {
    return json_pack("{sO? sO? sO? sO?}", "argv", argv, "user", json_object_get(label, "user"), "workdir",
                     json_object_get(label, "workdir"), "tag", json_object_get(label, "tag"));
}

char *label_command_line(const json_t *argv) {
    char line[LINE_BYTES] = "";
    size_t len = 0;
    for (size_t i = 0; i < json_array_size(argv) && len < sizeof line; i++)
        len += (size_t)snprintf(line + len, sizeof line - len, "%s%s", i ? " " : "",
                                OR_DEFAULT(json_string_value(json_array_get(argv, i)), ""));
    return strdup(line);
}

static double seconds_in(const json_t *label, const char *member) {
    return (double)number_at(label, member) / 1000;
}

void label_word_warning(const json_t *label, char message[static LABEL_WARNING_BYTES]) {
    double soft_s = seconds_in(label, "soft_timeout_ms"), hard_s = seconds_in(label, "timeout_ms");
    char fate[64] = "";
    if (hard_s > soft_s) snprintf(fate, sizeof fate, ", and will be killed at %g s", hard_s);
    snprintf(message, LABEL_WARNING_BYTES,
             "this command has passed its soft timeout of %g s%s; run long work in the background, or in "
             "smaller steps",
             soft_s, fate);
}
