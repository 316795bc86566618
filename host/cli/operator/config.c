#include "host/cli/operator/config.h"

#include "host/cli/operator/server_options.h"
#include "host/cli/suggest.h"
#include "host/store/home_file.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define HEADING "template"

static const struct option_group *const groups[] = {SERVER_OPTIONS, NULL};

/* The entries under one heading, or before the first. */
struct section {
    const struct ini_entry *entries;
    size_t count;
};

static struct section section_at(const struct ini *file, size_t start) {
    size_t end = start;
    while (end < file->count && file->entries[end].value) end++;
    return end > start ? (struct section){&file->entries[start], end - start} : (struct section){0};
}

static const struct ini_entry *find_entry(struct section section, const char *name) {
    for (size_t i = 0; i < section.count; i++)
        if (strcmp(section.entries[i].name, name) == 0) return &section.entries[i];
    return NULL;
}

static int blame(const struct config *config, const struct ini_entry *entry, struct error *err) {
    return error_wrap(err, "%s, line %d", config->path, entry->line);
}

/* ---- One setting ---- */

static int store_answer(const char *value, bool *field, struct error *err) {
    static const char *const answers[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        *field = i % 2;
        if (strcasecmp(value, answers[i]) == 0) return 0;
    }
    return error_set(err, EINVAL, "'%s' is neither yes nor no", value);
}

/* A relative path starts at the file's folder, so that it does not matter where the server is started. */
static int store_path(struct config *config, const char *value, const char **field, struct error *err) {
    int folder_len = value[0] == '/' ? 0 : (int)(basename(config->path) - config->path);
    AUTO_FREE char *path = NULL;
    if (asprintf(&path, "%.*s%s", folder_len, config->path, value) < 0) return error_no_memory(err);
    if (words_append(&config->paths, path, err) < 0) return -1;
    *field = TAKE(path);
    return 0;
}

static int store(struct config *config, const struct option_spec *spec, const char *value,
                 struct settings *settings, struct error *err) {
    void *field = (char *)settings + spec->offset;
    if (!value[0]) {
        error_format(err, EINVAL, "it has no value");
        return error_remedy(err, "give one, or put a # before the line for the default");
    }
    if (!spec->value_name) return store_answer(value, field, err);
    return spec->is_path ? store_path(config, value, field, err) : spec->store(spec, value, field, err);
}

/* ---- Checking the file, also where the command line overrides it ---- */

static const struct option_spec *find_spec(const char *name, bool is_in_template, struct error *err) {
    struct suggestion nearest = {.typed = name};
    for (const struct option_group *const *group = groups; *group; group++) {
        for (const struct option_spec *spec = (*group)->specs; spec->name; spec++) {
            suggestion_offer(&nearest, spec->name);
            if (strcmp(spec->name, name) != 0) continue;
            if (!is_in_template || *group == &server_templates) return spec;
            error_format(err, EINVAL, "%s is a setting of the server, and not of a template", name);
            error_format_remedy(err, "move it above the first [" HEADING " NAME]");
            return NULL;
        }
    }
    error_format(err, EINVAL, "unknown setting '%.100s'", name);
    if (nearest.best)
        error_format_remedy(err, "did you mean %s?", nearest.best);
    else
        error_format_remedy(err, "`kiln serve --help` lists them");
    return NULL;
}

static int check_entry(struct config *config, struct section section, const struct ini_entry *entry,
                       bool is_in_template, struct error *err) {
    const struct option_spec *spec = find_spec(entry->name, is_in_template, err);
    if (!spec) return -1;
    const struct ini_entry *first = find_entry(section, entry->name);
    if (first != entry && !server_option_is_list(spec))
        return error_set(err, EINVAL, "%s is set on line %d too", entry->name, first->line);
    AUTO(settings_free) struct settings unused = {0};
    return store(config, spec, entry->value, &unused, err) < 0 ? error_wrap(err, "%s", entry->name) : 0;
}

static int check_section(struct config *config, struct section section, bool is_template, struct error *err) {
    for (size_t i = 0; i < section.count; i++)
        if (check_entry(config, section, &section.entries[i], is_template, err) < 0)
            return blame(config, &section.entries[i], err);
    return 0;
}

/* ---- Settling ---- */

enum source { DEFAULT, TOP_OF_FILE, OWN_SECTION, COMMAND_LINE };

static enum source find_source(const struct config *config, struct section own, const char *name) {
    return settings_has(&config->settled, name)             ? COMMAND_LINE
           : find_entry(own, name)                          ? OWN_SECTION
           : find_entry(section_at(&config->file, 0), name) ? TOP_OF_FILE
                                                            : DEFAULT;
}

static int settle_list(struct config *config, const struct option_spec *spec, struct settings *settings,
                       struct error *err) {
    struct section top = section_at(&config->file, 0);
    for (size_t i = 0; i < top.count; i++)
        if (strcmp(top.entries[i].name, spec->name) == 0 &&
            store(config, spec, top.entries[i].value, settings, err) < 0)
            return -1;
    return 0;
}

static int settle(struct config *config, const struct option_group *group, struct section own,
                  struct settings *settings, struct error *err) {
    for (const struct option_spec *spec = group->specs; spec->name; spec++) {
        if (settings_has(settings, spec->name)) continue;
        if (server_option_is_list(spec)) {
            if (settle_list(config, spec, settings, err) < 0) return -1;
            continue;
        }
        const struct ini_entry *entry =
            OR_DEFAULT(find_entry(own, spec->name), find_entry(section_at(&config->file, 0), spec->name));
        const char *value = entry ? entry->value : spec->fallback;
        if (value && store(config, spec, value, settings, err) < 0) return -1;
    }
    return 0;
}

/* The bound from the weaker source gives way, so that `--pool-max 0` is enough to have no pool. */
static int settle_pool(const struct config *config, struct section own, struct template_terms *template,
                       struct error *err) {
    if (template->pool_min <= template->pool_max) return 0;
    enum source of_min = find_source(config, own, "pool-min"), of_max = find_source(config, own, "pool-max");
    if (of_min != of_max) {
        template->pool_min = template->pool_max = of_min > of_max ? template->pool_min : template->pool_max;
        return 0;
    }
    error_format(err, EINVAL, "pool-min is %" PRIu64 ", which is more than pool-max", template->pool_min);
    if (of_min == COMMAND_LINE) return -1;
    return blame(config, find_entry(of_min == OWN_SECTION ? own : section_at(&config->file, 0), "pool-min"),
                 err);
}

static int settle_template(struct config *config, const char *name, struct section own,
                           struct template_terms *template, struct error *err) {
    struct settings settings = config->settled;
    if (settle(config, &server_templates, own, &settings, err) < 0) return -1;
    *template = settings.operating.template;
    template->name = name;
    return settle_pool(config, own, template, err);
}

/* ---- Sections ---- */

static const char *name_in_heading(const char *heading, struct error *err) {
    size_t len = strlen(HEADING);
    if (strncasecmp(heading, HEADING, len) == 0 && isblank((unsigned char)heading[len]))
        return heading + len + strspn(heading + len, " \t");
    error_format(err, EINVAL, "unknown section [%.100s]", heading);
    error_format_remedy(err, "write [" HEADING " NAME]; the server's own settings need no heading");
    return NULL;
}

static struct template_terms *find_template(struct terms *terms, const char *name) {
    for (size_t i = 0; i < terms->template_count; i++)
        if (strcmp(terms->templates[i].name, name) == 0) return &terms->templates[i];
    return NULL;
}

static struct template_terms *add_template(struct terms *terms, const char *name, struct error *err) {
    if (find_template(terms, name)) {
        error_format(err, EINVAL, "the template %s has a section already", name);
        return NULL;
    }
    if (terms->template_count < MAX_TEMPLATES) return &terms->templates[terms->template_count++];
    error_format(err, EINVAL, "there can be at most %d templates", MAX_TEMPLATES);
    error_format_remedy(err, "an image with no section is served too, in its own size and with no pool");
    return NULL;
}

static int settle_sections(struct config *config, struct terms *terms, struct error *err) {
    for (size_t i = 0; i < config->file.count; i++) {
        const struct ini_entry *heading = &config->file.entries[i];
        if (heading->value) continue;
        const char *name = name_in_heading(heading->name, err);
        struct template_terms *template = name ? add_template(terms, kiln_image_name(name), err) : NULL;
        if (!template) return blame(config, heading, err);
        struct section own = section_at(&config->file, i + 1);
        if (check_section(config, own, true, err) < 0 ||
            settle_template(config, kiln_image_name(name), own, template, err) < 0)
            return -1;
    }
    return 0;
}

/* Those that are listed come first, in that order. */
static int settle_templates(struct config *config, struct terms *terms, struct error *err) {
    const char *list = config->settled.operating.templates;
    if (settle_sections(config, terms, err) < 0 || words_split(&config->templates, list, err) < 0) return -1;
    for (size_t i = 0, placed = 0; i < config->templates.count; i++) {
        const char *name = kiln_image_name(config->templates.items[i]);
        struct template_terms *template = find_template(terms, name), *place = &terms->templates[placed];
        if (!template) {
            if (!(template = add_template(terms, name, err)) ||
                settle_template(config, name, (struct section){0}, template, err) < 0)
                return -1;
            template->is_optional = i > 0 && strcmp(list, USUAL_TEMPLATES) == 0;
        }
        if (template <place) continue; /* it is listed twice */
        struct template_terms moved = *template;
        memmove(place + 1, place, (size_t)(template - place) * sizeof *place);
        terms->templates[placed++] = moved;
    }
    return 0;
}

/* ---- The whole ---- */

static int read_file(struct config *config, const char *home, struct error *err) {
    const char *named = config->settled.operating.config;
    if (named && text_format(config->path, sizeof config->path, "%s", named) < 0)
        return error_errno(err, "--config");
    if (!named && home_file_path(config->path, home, CONFIG_FILE, err) < 0) return -1;
    if (ini_read(&config->file, config->path, err) == 0) return 0;
    return !named && (err->code == ENOENT || err->code == ENOTDIR) ? 0 : -1;
}

int config_load(struct config *config, const struct settings *typed, const char *home, struct error *err) {
    *config = (struct config){.settled = *typed};
    if (read_file(config, home, err) < 0 ||
        check_section(config, section_at(&config->file, 0), false, err) < 0)
        return -1;
    for (const struct option_group *const *group = groups; *group; group++)
        if (settle(config, *group, (struct section){0}, &config->settled, err) < 0) return -1;

    struct api_options *api = &config->settled.operating.api;
    for (size_t i = 0; api->domain[i]; i++) config->domain[i] = (char)tolower((unsigned char)api->domain[i]);
    api->domain = config->domain;
    api->terms.soft_timeout_ms = config->settled.operating.template.soft_timeout_ms;
    api->terms.builds.url = config->settled.operating.url;
    if (precheck_settle(&config->settled.precheck, err) < 0 ||
        ceiling_settle(&config->ceiling, &config->settled, &api->terms, err) < 0)
        return -1;
    api->terms.refused_modules = config->settled.precheck.lists[0].items;
    api->terms.refused_calls = config->settled.precheck.lists[1].items;
    if (!api->http.certificate == !api->http.key) return settle_templates(config, &api->terms, err);
    error_format(err, EINVAL, "tls-certificate and tls-key go together");
    return error_remedy(err, "give both, or neither for plain HTTP");
}

void config_free(struct config *config) {
    words_free_owned(&config->paths);
    words_free_owned(&config->templates);
    ceiling_free(&config->ceiling);
    if (!settings_has(&config->settled, "allow")) words_free(&config->settled.network.allow);
    if (!settings_has(&config->settled, "deny")) words_free(&config->settled.network.deny);
    precheck_free(&config->settled.precheck);
    ini_free(&config->file);
}

static json_t *describe_group(const struct option_group *group, const struct settings *settings) {
    json_t *values = json_object();
    for (const struct option_spec *spec = group->specs; spec->name; spec++) {
        const void *field = (const char *)settings + spec->offset;
        if (spec->quantity == quantity_decimal)
            json_object_set_new(values, spec->name,
                                json_real((double)*(const uint64_t *)field / PRICE_UNITS));
        else if (!server_option_is_list(spec))
            json_object_set_new(values, spec->name,
                                spec->quantity     ? value_of_count(*(const uint64_t *)field)
                                : spec->value_name ? value_of_text(*(const char *const *)field)
                                                   : json_boolean(*(const bool *)field));
    }
    return values;
}

/* The rules as they come to be, and the proxy without its password. */
static json_t *describe_ceiling(const struct terms *terms) {
    static const char *const none[] = {NULL};
    const char *proxy = terms->network.proxy, *at = proxy ? strrchr(proxy, '@') : NULL;
    return json_pack("{so so so}", "allow", value_of_texts(OR_DEFAULT(terms->ceiling.allow, &none[0])),
                     "deny", value_of_texts(OR_DEFAULT(terms->ceiling.deny, &none[0])), "proxy",
                     at ? json_sprintf("%.*s://****%s", (int)strcspn(proxy, ":"), proxy, at)
                        : value_of_text(proxy));
}

json_t *config_describe(const struct config *config) {
    json_t *all = json_object(), *templates = json_object();
    struct settings settings = config->settled;
    for (const struct option_group *const *group = groups; *group; group++)
        if (*group != &server_templates) json_object_update_new(all, describe_group(*group, &settings));
    const struct terms *terms = &config->settled.operating.api.terms;
    json_object_update_new(all, describe_ceiling(terms));
    for (size_t i = 0; i < terms->template_count; i++) {
        settings.operating.template = terms->templates[i];
        json_object_set_new(templates, terms->templates[i].name,
                            describe_group(&server_templates, &settings));
    }
    json_object_set_new(all, "templates", templates);
    return all;
}
