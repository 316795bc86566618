/* The instructions that kiln has, and what most of them do. */
#include "host/build/dockerfile/step.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"

/* /dev/shm is in no layer. */
#define RUN_AS_FILE "printf %s \"$0\" >/dev/shm/script && chmod 700 /dev/shm/script && exec /dev/shm/script"
#define FLAGS(...) ((const char *const[]){__VA_ARGS__, NULL})

const char *instruction_flag(const json_t *instruction, const char *name) {
    const char *found = NULL, *key, *value;
    const json_t *flags = json_object_get(instruction, "flags");
    for (size_t i = 0; json_unpack(json_array_get(flags, i), "[ss]", &key, &value) == 0; i++)
        if (strcmp(key, name) == 0) found = value;
    return found;
}

json_t *step_words(const struct step *step, struct error *err) {
    json_auto_t *written = json_incref(json_object_get(step->instruction, "list"))
                               ?: split_into_words(step->text, step->scope.escape),
                *words = json_array();
    *err = NO_MEMORY;
    for (size_t i = 0; i < json_array_size(written); i++)
        if (json_array_append_new(
                words, word_expand(json_string_value(json_array_get(written, i)), &step->scope, err)) < 0)
            return NULL;
    return written ? TAKE(words) : NULL;
}

/* ---- Variables ---- */

/* Calls back with each NAME[=VALUE]; the value is NULL without an equals sign. */
typedef int assigner(const struct step *step, const char *name, json_t *value, void *data, struct error *err);

static int each_assignment(const struct step *step, assigner *assign, void *data, struct error *err) {
    json_auto_t *words = split_into_words(step->text, step->scope.escape);
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i)), *equals = strchrnul(word, '=');
        AUTO_FREE char *written = strndup(word, (size_t)(equals - word));
        if (!written) return error_no_memory(err);
        json_auto_t *name = word_expand(written, &step->scope, err),
                    *value = name && *equals ? word_expand(equals + 1, &step->scope, err) : NULL;
        if (!name || (*equals && !value) || assign(step, json_string_value(name), value, data, err) < 0)
            return -1;
    }
    return words ? 0 : error_no_memory(err);
}

struct declaring {
    json_t *into;
    const json_t *given, *outer;
};

static int declare(const struct step *step, const char *name, json_t *value, void *data, struct error *err) {
    const struct declaring *declaring = data;
    if (!name[0]) return error_set(err, EINVAL, "an argument has no name");
    value = json_object_get(declaring->given, name) ?: value ?: json_object_get(declaring->outer, name);
    if (value && (json_object_set(declaring->into, name, value) < 0 ||
                  json_object_set(step->scope.variables, name, value) < 0))
        return error_no_memory(err);
    return 0;
}

int declare_arguments(const struct step *step, json_t *into, const json_t *given, const json_t *outer,
                      struct error *err) {
    return each_assignment(step, declare, &(struct declaring){into, given, outer}, err);
}

static int perform_arg(struct step *step, struct error *err) {
    return script_declare(step, err);
}

static int set_variable(const struct step *step, const char *name, json_t *value, void *data,
                        struct error *err) {
    (void)data;
    json_object_del(step->section->arguments, name); /* of an ARG and an ENV, the later counts */
    if (value) return stage_set_env(step->stage, name, json_string_value(value), err);
    error_format(err, EINVAL, "\"%.100s\" has no value", name);
    return error_remedy(err, "write NAME=VALUE, with quotes around a value that has blanks");
}

/* The older form is ENV NAME and then a value, which may have blanks. */
static int perform_env(struct step *step, struct error *err) {
    size_t len = strcspn(step->text, "=" BLANKS);
    if (step->text[len] == '=' || !step->text[len]) return each_assignment(step, set_variable, NULL, err);
    AUTO_FREE char *name = strndup(step->text, len);
    json_auto_t *value = word_expand(step->text + len + strspn(step->text + len, BLANKS), &step->scope, err);
    if (!name) return error_no_memory(err);
    return value ? set_variable(step, name, value, NULL, err) : -1;
}

static int perform_user(struct step *step, struct error *err) {
    json_t *user = word_expand(step->text, &step->scope, err);
    return user ? stage_set(step->stage, "user", user, err) : -1;
}

static int perform_workdir(struct step *step, struct error *err) {
    json_auto_t *given = word_expand(step->text, &step->scope, err);
    if (!given) return -1;
    const char *path = json_string_value(given),
               *above = path[0] == '/' ? NULL : text_or_null(step->stage->settings, "workdir");
    char whole[PATH_MAX] = "/";
    if (text_format(whole + 1, sizeof whole - 1, "%s/%s", OR_DEFAULT(above, ""), path) < 0)
        return error_errno(err, "%.200s", path);
    if (!path_clean(whole + 1)) whole[1] = '\0';
    return stage_set_workdir(step->stage, whole, err);
}

/* ---- Commands ---- */

/* Takes the line. */
static json_t *in_shell(const struct step *step, json_t *line) {
    json_t *shell = json_object_get(step->stage->settings, "shell");
    json_auto_t *argv = json_array_size(shell) ? json_copy(shell) : json_pack("[ss]", "/bin/sh", "-c");
    return json_array_append_new(argv, line) < 0 ? NULL : TAKE(argv);
}

static json_t *command_of(const struct step *step) {
    return json_incref(json_object_get(step->instruction, "list")) ?: in_shell(step, json_string(step->text));
}

/* A here-document alone is the script. With a command around them, they are the shell's business. */
static json_t *command_with(const struct step *step, const json_t *documents) {
    const char *content = text_or_null(json_array_get(documents, 0), "content"),
               *name = step->text + strspn(step->text, "<-" BLANKS);
    if (text_starts_with(step->text, "<<") && !name[word_length(name, step->scope.escape)])
        return text_starts_with(content, "#!") ? json_pack("[ssss]", "/bin/sh", "-c", RUN_AS_FILE, content)
                                               : in_shell(step, json_string(content));
    json_t *script = json_sprintf("%s\n", step->text);
    for (size_t i = 0; script && i < json_array_size(documents); i++) {
        json_auto_t *so_far = script;
        script = json_sprintf("%s%s", json_string_value(so_far),
                              text_or_null(json_array_get(documents, i), "raw"));
    }
    return in_shell(step, script);
}

static int perform_run(struct step *step, struct error *err) {
    const json_t *documents = json_object_get(step->instruction, "documents");
    json_auto_t *argv = json_array_size(documents) ? command_with(step, documents) : command_of(step),
                *env = json_array();
    const char *name;
    json_t *value;
    if (!argv) return error_no_memory(err);
    json_object_foreach(step->section->arguments, name, value) {
        if (json_array_append_new(env, json_sprintf("%s=%s", name, json_string_value(value))) < 0)
            return error_no_memory(err);
    }
    return stage_run(step->stage, argv, env, NULL, err);
}

static int perform_cmd(struct step *step, struct error *err) {
    step->section->has_own_cmd = true;
    return stage_set(step->stage, "cmd", command_of(step), err) < 0 ? -1 : stage_join_start(step->stage, err);
}

/* The base's CMD was meant for the base's entry point. */
static int perform_entrypoint(struct step *step, struct error *err) {
    if (!step->section->has_own_cmd) stage_set(step->stage, "cmd", NULL, err);
    return stage_set(step->stage, "entrypoint", command_of(step), err) < 0
               ? -1
               : stage_join_start(step->stage, err);
}

static int perform_shell(struct step *step, struct error *err) {
    json_t *list = json_object_get(step->instruction, "list");
    if (json_array_size(list)) return stage_set(step->stage, "shell", json_incref(list), err);
    error_format(err, EINVAL, "it takes a JSON array");
    return error_remedy(err, "write it like SHELL [\"/bin/bash\", \"-c\"]");
}

static int perform_healthcheck(struct step *step, struct error *err) {
    const char *command = step->text + strcspn(step->text, BLANKS);
    command += strspn(command, BLANKS);
    if (strcasecmp(step->text, "NONE") == 0) return stage_set(step->stage, "ready", NULL, err);
    if (strncasecmp(step->text, "CMD", strcspn(step->text, BLANKS)) != 0 || !command[0])
        return error_set(err, EINVAL, "it takes NONE, or CMD and a command");
    json_auto_t *list = json_loads(command, 0, NULL);
    return stage_set(step->stage, "ready",
                     is_array_of_texts(list) ? TAKE(list) : in_shell(step, json_string(command)), err);
}

/* ---- The table ---- */

static const struct verb verbs[] = {
    {"ADD", perform_add, FLAGS("checksum", "chmod", "chown", "link")},
    {"ARG", .perform = perform_arg},
    {"CMD", .perform = perform_cmd},
    {"COPY", perform_copy, FLAGS("chmod", "chown", "from", "link")},
    {"ENTRYPOINT", .perform = perform_entrypoint},
    {"ENV", .perform = perform_env},
    {"FROM", .flags = FLAGS("platform")},
    {"HEALTHCHECK", perform_healthcheck,
     FLAGS("interval", "retries", "start-interval", "start-period", "timeout")},
    {"RUN", .perform = perform_run},
    {"SHELL", .perform = perform_shell},
    {"USER", .perform = perform_user},
    {"WORKDIR", .perform = perform_workdir},
    {.name = "EXPOSE"},
    {.name = "LABEL"},
    {.name = "MAINTAINER"},
    {.name = "STOPSIGNAL"},
    {.name = "VOLUME"},
};

static int check_form(const struct verb *verb, const json_t *instruction, struct error *err) {
    const json_t *flags = json_object_get(instruction, "flags");
    for (size_t i = 0; i < json_array_size(flags); i++) {
        const char *flag = json_string_value(json_array_get(json_array_get(flags, i), 0)), *const *known =
                                                                                               verb->flags;
        while (known && *known && strcmp(*known, flag) != 0) known++;
        if (known && *known) continue;
        error_format(err, ENOTSUP, "kiln does not support %s --%.60s", verb->name, flag);
        return error_remedy(err, "leave that flag out");
    }
    return text_or_null(instruction, "text")[0] ? 0
                                                : error_set(err, EINVAL, "%s has no arguments", verb->name);
}

const struct verb *verb_find(const json_t *instruction, struct error *err) {
    const char *name = text_or_null(instruction, "name");
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (strcmp(verbs[i].name, name) == 0)
            return check_form(&verbs[i], instruction, err) < 0 ? NULL : &verbs[i];
    error_format(err, ENOTSUP, "kiln does not support the instruction %.60s", name);
    error_format_remedy(
        err, "%s",
        strcmp(name, "ONBUILD") == 0
            ? "write its step into the Dockerfile that needs it"
            : "check its spelling, and that the line before it ends in a backslash if it is to go on");
    return NULL;
}
