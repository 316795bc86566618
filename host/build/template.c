/* Builds an E2B template, from the steps that its SDK sends. Each means what it does on E2B's servers. */
#include "host/build/template.h"

#include "host/build/dockerfile/words.h"
#include "host/build/makers.h"
#include "host/build/oci/registry.h"
#include "host/build/shelf.h"
#include "host/build/tell.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>
#include <sys/stat.h>

#define FURNISHED "furnished" /* an image's setting, once template_furnish has seen to it */
#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define USUAL_READY_COMMAND "sleep 20"
#define MAX_VARIABLES 2048
#define MAX_ENV_BYTES (512 * KIB)

static const char *argument(const json_t *step, size_t index) {
    return OR_DEFAULT(json_string_value(json_array_get(json_object_get(step, "args"), index)), "");
}

static const char *given_at(const json_t *object, const char *key) {
    const char *text = text_or_null(object, key);
    return text && text[0] ? text : NULL;
}

/* ---- Variables. E2B expands them in a shell of root's, which leaves all else as it is. ---- */

static json_t *scope_of(const struct stage *stage) {
    json_t *variables = json_pack("{ss ss ss}", "HOME", "/root", "USER", "root", "PATH", USUAL_PATH);
    json_object_update_new(variables, stage_variables(stage));
    return variables;
}

static json_t *expand_in(json_t *variables, const char *text, struct error *err) {
    AUTO_FREE char *escaped = malloc(2 * strlen(text) + 1);
    char *end = escaped;
    *err = NO_MEMORY;
    if (!escaped) return NULL;
    for (; *text; *end++ = *text++)
        if (*text == '\\') *end++ = '\\';
    *end = '\0';
    return document_expand(escaped, &(struct scope){variables, '\\'}, err);
}

static json_t *expand(const struct stage *stage, const char *text, struct error *err) {
    json_auto_t *variables = scope_of(stage);
    return expand_in(variables, text, err);
}

/* ---- Steps ---- */

static int take_env(struct stage *stage, const json_t *step, struct error *err) {
    json_auto_t *earlier = scope_of(stage);
    for (size_t i = 0; i < json_array_size(json_object_get(step, "args")); i += 2) {
        json_auto_t *value = expand_in(earlier, argument(step, i + 1), err);
        if (!value || stage_set_env(stage, argument(step, i), json_string_value(value), err) < 0)
            return error_wrap(err, "%.100s", argument(step, i));
        const json_t *env = json_object_get(stage->settings, "env");
        if (json_array_size(env) > MAX_VARIABLES || json_dumpb(env, NULL, 0, JSON_COMPACT) > MAX_ENV_BYTES)
            return error_set(err, E2BIG, "a template may have at most %d variables, in %llu KiB",
                             MAX_VARIABLES, MAX_ENV_BYTES / KIB);
    }
    return 0;
}

static int take_run(struct stage *stage, const json_t *step, struct error *err) {
    json_auto_t *argv = json_pack("[ssss]", "/bin/bash", "-l", "-c", argument(step, 0));
    if (!argv) return error_no_memory(err);
    return stage_run(stage, argv, NULL, argument(step, 1)[0] ? argument(step, 1) : NULL, err);
}

static int take_workdir(struct stage *stage, const json_t *step, struct error *err) {
    json_auto_t *path = expand(stage, argument(step, 0), err);
    if (!path) return -1;
    /* The SDKs put these two around every Dockerfile, and to make sure of them would take a VM. */
    if (strcmp(json_string_value(path), "/") == 0 ||
        strcmp(json_string_value(path), "/home/" TEMPLATE_USER) == 0)
        return stage_set(stage, "workdir", TAKE(path), err);
    if (!text_or_null(stage->settings, "workdir") && stage_set(stage, "workdir", json_string("/"), err) < 0)
        return -1;
    return stage_set_workdir(stage, json_string_value(path), err);
}

static int take_user(struct stage *stage, const json_t *step, struct error *err) {
    json_auto_t *expanded = expand(stage, argument(step, 0), err);
    const char *name = json_string_value(expanded);
    if (!name) return -1;
    if (!name[0]) return error_set(err, EINVAL, "it names no user");
    bool needs_account = strcmp(name, "root") != 0 && strcmp(name, TEMPLATE_USER) != 0 &&
                         !strchr(name, ':') && name[strspn(name, "0123456789")];
    if (needs_account && template_add_account(stage, name, strcmp(argument(step, 1), "true") == 0, err) < 0)
        return -1;
    return stage_set(stage, "user", TAKE(expanded), err);
}

static int take_copy(struct stage *stage, const json_t *step, struct error *err) {
    json_auto_t *destination = expand(stage, argument(step, 1), err);
    json_auto_t *owner = destination ? expand(stage, argument(step, 2), err) : NULL;
    const char *mode = argument(step, 3);
    if (!owner) return -1;
    struct place place = {.destination = json_string_value(destination),
                          .owner = json_string_length(owner) ? json_string_value(owner)
                                                             : text_or_null(stage->settings, "user"),
                          .mode = strtoull(mode, NULL, 8),
                          .sets_mode = mode[0]};
    if (mode[strspn(mode, "01234567")] || place.mode > ALLPERMS) {
        error_format(err, EINVAL, "\"%.100s\" is no mode", mode);
        return error_remedy(err, "give it in octal, as in 0755");
    }
    return template_copy(stage, text_at(step, "filesHash"), argument(step, 0), place, err);
}

static const struct verb {
    const char *type;
    int (*take)(struct stage *stage, const json_t *step, struct error *err);
    size_t shown; /* of its arguments; a variable's value may be a secret */
} verbs[] = {
    {"RUN", take_run, 1},         {"COPY", take_copy, 2}, {"ENV", take_env, 1},
    {"WORKDIR", take_workdir, 1}, {"USER", take_user, 1},
};

static int take_step(struct stage *stage, const json_t *step, size_t number, size_t count,
                     struct error *err) {
    const char *type = text_at(step, "type");
    const struct verb *verb = verbs;
    while (verb < verbs + COUNT_OF(verbs) && strcasecmp(verb->type, type) != 0) verb++;
    if (verb == verbs + COUNT_OF(verbs)) return error_set(err, ENOTSUP, "there is no step \"%.100s\"", type);

    char title[1000];
    snprintf(title, sizeof title, "%s %s%s%s", verb->type, argument(step, 0), verb->shown > 1 ? " " : "",
             verb->shown > 1 ? argument(step, 1) : "");
    tell_step(number, count, 0, title);
    stage->skips_cache |= flag_at(step, "force");
    if (verb->take(stage, step, err) == 0) return 0;
    return error_wrap(err, "step %zu, %.*s", number, (int)MIN(strcspn(title, "\n"), 120), title);
}

/* ---- Its base ---- */

static int start_from_folder(struct stage *stage, const char *folder, struct error *err) {
    const char *name = basename(folder);
    AUTO_FREE char *parent = strndup(folder, (size_t)(name - folder) - (name > folder));
    if (!parent) return error_no_memory(err);
    if (stage_from_folder(stage, parent, name, err) < 0) return -1;
    return shelf_has_recipe(stage->build, name) ? stage_set(stage, FURNISHED, json_true(), err) : 0;
}

/* Of an image's configuration, E2B keeps the variables alone. */
static int start_from_registry(struct stage *stage, const char *image, struct error *err) {
    static const char *const dropped[] = {"workdir", "entrypoint", "cmd", "shell", "start", "ready"};
    if (stage->skips_cache && json_object_set_new(stage->build->task, "pull", json_true()) < 0)
        return error_no_memory(err);
    if (stage_from_registry(stage, image, err) < 0)
        return err->code == EPROTO && strstr(err->message, "TLS")
                   ? error_remedy(err,
                                  "if it has no TLS, the server's operator can list it in --plain-registries")
                   : -1;
    for (size_t i = 0; i < COUNT_OF(dropped); i++) json_object_del(stage->settings, dropped[i]);
    return 0;
}

static int take_base(struct stage *stage, const json_t *body, size_t count, struct error *err) {
    const char *folder = text_or_null(stage->build->task, "base"), *image = given_at(body, "fromImage");
    char title[1000];
    snprintf(title, sizeof title, "FROM %s", image ?: text_at(body, "fromTemplate"));
    tell_step(0, count, 0, title);
    stage->skips_cache |= flag_at(body, "force");
    if (!folder && !image) return error_set(err, EINVAL, "the template is built from nothing");
    if ((folder ? start_from_folder(stage, folder, err) : start_from_registry(stage, image, err)) < 0)
        return -1;
    if (!flag_at(stage->settings, FURNISHED) &&
        (template_furnish(stage, err) < 0 || stage_set(stage, FURNISHED, json_true(), err) < 0))
        return -1;
    return stage_set(stage, "user", json_string(TEMPLATE_USER), err);
}

/* ---- Its commands ---- */

/* It keeps its folder in a template that is built from this one, and sets another. */
static int set_command(struct stage *stage, const char *key, const char *line, struct error *err) {
    json_t *argv = json_pack("[ssssss]", "/bin/sh", "-c", "cd \"${1:-$HOME}\" && exec /bin/bash -l -c \"$2\"",
                             key, text_at(stage->settings, "workdir"), OR_DEFAULT(line, ""));
    if (!argv) return error_no_memory(err);
    if (!line) json_decref(TAKE(argv));
    return stage_set(stage, key, argv, err);
}

int make_from_template(struct stage *stage, struct error *err) {
    const json_t *body = json_object_get(stage->build->task, "template"),
                 *steps = json_object_get(body, "steps");
    size_t count = json_array_size(steps);
    if (take_base(stage, body, count + 1, err) < 0) return -1;
    for (size_t i = 0; i < count; i++)
        if (take_step(stage, json_array_get(steps, i), i + 1, count + 1, err) < 0) return -1;

    const char *start = given_at(body, "startCmd"), *ready = given_at(body, "readyCmd");
    tell_step(count + 1, count + 1, 0, "Making the image");
    if (!start && !ready) return 0;
    return set_command(stage, "start", start, err) < 0
               ? -1
               : set_command(stage, "ready", OR_DEFAULT(ready, USUAL_READY_COMMAND), err);
}
