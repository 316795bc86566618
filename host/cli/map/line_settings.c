#include "host/cli/map/line_settings.h"

#include "host/cli/suggest.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define MAX_VALUES 4096

static const struct option_group *const groups[] = {
    &settings_sandbox, &settings_machine, &settings_map_job, &settings_limits, &settings_map_copies, NULL};

/* JSON's names are mostly written with underscores. */
static bool is_named(const struct option_spec *spec, const char *name) {
    const char *own = spec->name;
    for (; *own && (*own == *name || (*own == '-' && *name == '_')); own++) name++;
    return !*own && !*name;
}

static const struct option_spec *find_spec(const char *name, struct error *err) {
    struct suggestion nearest = {.typed = name};
    suggestion_offer(&nearest, "item");
    suggestion_offer(&nearest, "files");
    for (const struct option_group *const *group = groups; *group; group++) {
        for (const struct option_spec *spec = (*group)->specs; spec->name; spec++) {
            if (is_named(spec, name)) return spec;
            suggestion_offer(&nearest, spec->name);
        }
    }
    error_format(err, EINVAL, "a line has no such setting");
    if (nearest.best)
        error_format_remedy(err, "did you mean \"%s\"?", nearest.best);
    else
        error_format_remedy(err, "with --with-settings, the data goes under \"item\"");
    return NULL;
}

/* As it would be typed, after `name` and "=" if there is a name. The item holds it. */
static const char *type_out(struct item *item, const char *name, const json_t *value, struct error *err) {
    char number[32];
    if (json_is_integer(value))
        snprintf(number, sizeof number, "%lld", json_integer_value(value));
    else
        snprintf(number, sizeof number, "%.15g", json_real_value(value));
    const char *text = json_is_number(value) ? number : json_string_value(value);
    if (!text || strlen(text) < json_string_length(value) || (!name && !*text)) {
        error_format(err, EINVAL, "it takes a number, or a string that is not empty and has no NUL");
        return NULL;
    }
    if (json_array_size(item->words) == MAX_VALUES) {
        error_format(err, E2BIG, "a line may have at most %d values in its settings", MAX_VALUES);
        return NULL;
    }
    json_t *word = name ? json_sprintf("%s=%s", name, text) : json_string(text);
    if (json_array_append_new(item->words, word) == 0) return json_string_value(word);
    *err = NO_MEMORY;
    return NULL;
}

static int store(struct item *item, const struct option_spec *spec, const char *name, const json_t *value,
                 struct error *err) {
    const char *text = type_out(item, name, value, err);
    return text ? spec->store(spec, text, (char *)&item->settings + spec->offset, err) : -1;
}

static int apply_option(struct item *item, const struct option_spec *spec, json_t *value, struct error *err) {
    bool is_env = spec->store == settings_store_variable;
    const char *name;
    size_t index;
    json_t *each;
    if (!spec->value_name) {
        if (!json_is_boolean(value)) return error_set(err, EINVAL, "it takes true or false");
        *(bool *)((char *)&item->settings + spec->offset) = json_is_true(value);
    } else if (json_is_object(value) && is_env) {
        json_object_foreach(value, name, each) if (store(item, spec, name, each, err) < 0) return -1;
    } else if (json_is_array(value) && (is_env || spec->store == option_list)) {
        json_array_foreach(value, index, each) if (store(item, spec, NULL, each, err) < 0) return -1;
    } else {
        return store(item, spec, NULL, value, err);
    }
    return 0;
}

static int keep_files(struct item *item, json_t *files, struct error *err) {
    const char *path;
    json_t *text;
    bool is_sound = json_is_object(files);
    json_object_foreach(files, path, text) is_sound &= *path && json_is_string(text);
    if (!is_sound) {
        error_format(err, EINVAL, "it takes an object of paths and their texts");
        return error_remedy(err,
                            "write it as in {\"main.py\": \"print(1)\"}; \"put\" copies the host's files");
    }
    item->files = json_incref(files);
    return 0;
}

static int apply_setting(struct item *item, const char *name, json_t *value, struct error *err) {
    if (strcmp(name, "item") == 0) return 0;
    if (strcmp(name, "files") == 0) return json_is_null(value) ? 0 : keep_files(item, value, err);
    const struct option_spec *spec = find_spec(name, err);
    if (!spec) return -1;
    return json_is_null(value) ? 0 : apply_option(item, spec, value, err);
}

/* The item is left out, as jansson might refuse it. */
static json_t *load_settings(struct bytes line, struct bytes json, struct error *err) {
    size_t before = json.len ? (size_t)(json.data - line.data) : line.len, after = before + json.len;
    AUTO_FREE char *text = NULL;
    if (asprintf(&text, "%.*s%s%.*s", (int)before, line.data, json.len ? "0" : "", (int)(line.len - after),
                 line.data + after) < 0) {
        text = NULL;
        *err = NO_MEMORY;
        return NULL;
    }
    json_error_t fault;
    json_t *settings = json_loads(text, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    if (!settings) error_format(err, EINVAL, "its settings cannot be read: %s", fault.text);
    return settings;
}

/* What a line starts from takes the place of what the command line names, of whichever kind. */
static void make_way(struct kiln_sandbox_options *sandbox, const json_t *settings) {
    if (json_is_string(json_object_get(settings, "image")) ||
        json_is_string(json_object_get(settings, "snapshot")))
        sandbox->image = sandbox->snapshot = sandbox->rootfs = sandbox->kernel = sandbox->initrd = NULL;
    if (json_is_false(json_object_get(settings, "cold"))) sandbox->flags &= ~(uint64_t)KILN_SANDBOX_COLD;
}

int line_settings_apply(struct item *item, struct bytes line, struct bytes json, struct error *err) {
    if (line.data[0] != '{') {
        error_format(err, EINVAL, "it is not an object of settings");
        return error_remedy(err, "with --with-settings, write {\"item\": VALUE, ...}");
    }
    json_auto_t *settings = load_settings(line, json, err);
    if (!settings) return -1;
    if (!(item->words = json_array())) return error_no_memory(err);

    make_way(&item->settings.sandbox, settings);
    const char *name;
    json_t *value;
    json_object_foreach(settings, name, value) {
        if (apply_setting(item, name, value, err) < 0) return error_wrap(err, "\"%.100s\"", name);
    }
    return 0;
}
