/* Parses and lists the options in a set of tables. */
#include "host/cli/options.h"

#include "host/cli/suggest.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

int words_append(struct words *words, const char *word, struct error *err) {
    const char **items = reallocarray(words->items, words->count + 2, sizeof *items);
    if (!items) return error_no_memory(err);
    items[words->count++] = word;
    items[words->count] = NULL;
    words->items = items;
    return 0;
}

int words_split(struct words *words, const char *list, struct error *err) {
    for (size_t len; (len = strcspn(list += strspn(list, ", \t"), ", \t")); list += len) {
        char *word = strndup(list, len);
        if (word && words_append(words, word, err) == 0) continue;
        free(word);
        return error_no_memory(err);
    }
    return 0;
}

void words_free_owned(struct words *words) {
    for (size_t i = 0; i < words->count; i++) free((char *)words->items[i]);
    words_free(words);
}

void words_free(struct words *words) {
    free(words->items);
    *words = (struct words){0};
}

int option_flag(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    (void)spec, (void)value, (void)err;
    *(bool *)field = true;
    return 0;
}

int option_text(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    (void)spec, (void)err;
    *(const char **)field = value;
    return 0;
}

int option_list(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    (void)spec;
    return words_append(field, value, err);
}

static int refuse_too_little(const struct option_spec *spec, const char *value, uint64_t number,
                             struct error *err) {
    if (number == 0) {
        error_format(err, EINVAL, "it cannot be zero");
        return error_remedy(err, "give more, or leave the option out for its default");
    }
    /* Only sizes have a floor above one. */
    error_format(err, EINVAL, "'%s' is only %" PRIu64 " bytes", value, number);
    if (value[strspn(value, "0123456789.")]) return error_remedy(err, "give a size in M or G, such as 512M");
    bool suits_gib = number < 64 && spec->least >= MIB;
    return error_remedy(err, "add a unit, as in --%s %s%c", spec->name, value, suits_gib ? 'G' : 'M');
}

int option_quantity(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    uint64_t number;
    if (spec->quantity(value, &number, err) < 0) return -1;
    if (number < spec->least) return refuse_too_little(spec, value, number, err);
    *(uint64_t *)field = number;
    return 0;
}

static bool has_option(const struct option_group *const *groups, const char *name) {
    for (; *groups; groups++)
        for (const struct option_spec *spec = (*groups)->specs; spec->name; spec++)
            if (strcmp(spec->name, name) == 0) return true;
    return false;
}

static bool is_spelled(const struct option_spec *spec, const char *typed) {
    if (typed[1] == '-') return strcmp(typed + 2, spec->name) == 0;
    return spec->letter && typed[1] == spec->letter && typed[2] == '\0';
}

static const struct option_spec *find_spec(const struct option_group *const *groups, const char *typed,
                                           struct error *err) {
    struct suggestion nearest = {.typed = typed + strspn(typed, "-")};
    for (const struct option_group *const *group = groups; *group; group++) {
        for (const struct option_spec *spec = (*group)->specs; spec->name; spec++) {
            if (is_spelled(spec, typed)) return spec;
            suggestion_offer(&nearest, spec->name);
        }
    }
    error_format(err, EINVAL, "unknown option '%s'", typed);
    if (nearest.best) error_format_remedy(err, "did you mean --%s?", nearest.best);
    bool is_dockers = strcmp(typed, "-i") == 0 || strcmp(typed, "-it") == 0 || strcmp(typed, "-ti") == 0;
    if (is_dockers && has_option(groups, "tty"))
        error_format_remedy(err, "stdin is always passed on; -t alone gives a terminal");
    return NULL;
}

/* Takes one option off *args, with the next word if that is its value. */
static int parse_one(const struct option_group *const *groups, char ***args, void *target,
                     struct words *given, struct error *err) {
    const char *word = *(*args)++;
    /* Only a number may follow its letter at once, as in -j4. In "-env" a dash is missing. */
    bool is_joined = word[1] != '-' && isdigit((unsigned char)word[2]);
    size_t name_len = is_joined ? 2 : strcspn(word, "=");
    AUTO_FREE char *typed = strndup(word, name_len);
    if (!typed) return error_no_memory(err);
    const struct option_spec *spec = find_spec(groups, typed, err);
    if (!spec) return -1;

    const char *value = word[name_len] ? word + name_len + !is_joined : NULL;
    if (value && !spec->value_name) return error_set(err, EINVAL, "--%s takes no value", spec->name);
    /* In "--report --quiet" the value was forgotten. One that does start with dashes can follow an "=". */
    if (!value && spec->value_name && **args && !text_starts_with(**args, "--")) value = *(*args)++;
    if (spec->value_name && (!value || !*value)) {
        error_format(err, EINVAL, "--%s needs a value", spec->name);
        return error_remedy(err, "write --%s %s", spec->name, spec->value_name);
    }
    if (spec->store(spec, value, (char *)target + spec->offset, err) < 0)
        return error_wrap(err, "--%s", spec->name);
    return words_append(given, spec->name, err);
}

int options_parse(const struct option_group *const *groups, char ***args, void *target, struct words *given,
                  struct error *err) {
    while (**args && (**args)[0] == '-' && (**args)[1] != '\0') {
        if (strcmp(**args, "--") == 0) {
            (*args)++;
            break;
        }
        if (parse_one(groups, args, target, given, err) < 0) return -1;
    }
    return 0;
}

const char *options_find_stray(const struct option_group *const *groups, const struct words *given) {
    for (size_t i = 0; i < given->count; i++)
        if (!has_option(groups, given->items[i])) return given->items[i];
    return NULL;
}

static void print_spec(const struct option_spec *spec, FILE *out) {
    char letter[] = {'-', spec->letter, ',', ' ', '\0'};
    char form[64];
    snprintf(form, sizeof form, "%s--%s %s", spec->letter ? letter : "", spec->name,
             OR_DEFAULT(spec->value_name, ""));
    fprintf(out, "  %-23s %s\n", form, spec->help);
}

void options_print(const struct option_group *const *groups, FILE *out) {
    for (; *groups; groups++) {
        if ((*groups)->title) fprintf(out, "\n%s:\n", (*groups)->title);
        for (const struct option_spec *spec = (*groups)->specs; spec->name; spec++) print_spec(spec, out);
    }
}
