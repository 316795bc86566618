/* Divides the text of a --put or a --get into its two paths. */
#include "host/cli/copy_spec.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

typedef bool colon_test(const char *text, const char *colon);

static char *unescape(const char *text, size_t len) {
    char *plain = calloc(1, len + 1);
    for (size_t i = 0, used = 0; plain && i < len; i++)
        if (text[i] != '\\' || text[i + 1] != ':') plain[used++] = text[i];
    return plain;
}

static bool is_any_colon(const char *text, const char *colon) {
    (void)text, (void)colon;
    return true;
}

static bool follows_local_path(const char *text, const char *colon) {
    AUTO_FREE char *source = unescape(text, (size_t)(colon - text));
    return source && access(source, F_OK) == 0;
}

static bool precedes_path_start(const char *text, const char *colon) {
    (void)text;
    const char *after = colon + 1;
    return *after == '/' || *after == '~' || text_starts_with(after, "./") || text_starts_with(after, "../");
}

/* Counts the plain colons that pass a test, and points *found at the last of them. */
static size_t count_colons(const char *text, colon_test *passes, const char **found) {
    size_t count = 0;
    for (const char *colon = text; (colon = strchr(colon, ':')); colon++) {
        if ((colon > text && colon[-1] == '\\') || !passes(text, colon)) continue;
        *found = colon;
        count++;
    }
    return count;
}

/* Returns the dividing colon, the end of a text that has none, or NULL if there is no telling. */
static const char *find_divide(const char *text, bool source_is_local) {
    const char *divide = text + strlen(text);
    if (count_colons(text, is_any_colon, &divide) <= 1) return divide;
    if (source_is_local && count_colons(text, follows_local_path, &divide) == 1) return divide;
    return count_colons(text, precedes_path_start, &divide) == 1 ? divide : NULL;
}

/* The name that a path ends in, without slashes after it; of length 0 for "/", "~", "." and "..". */
static const char *last_name(const char *path, int *len) {
    const char *end = path + strlen(path);
    while (end > path && end[-1] == '/') end--;
    const char *name = end;
    while (name > path && name[-1] != '/') name--;

    *len = (int)(end - name);
    bool is_dots = *len <= 2 && strspn(name, ".") == (size_t)*len;
    bool is_home = name == path && *len == 1 && *name == '~';
    if (is_dots || is_home) *len = 0;
    return name;
}

static bool ends_in_slash(const char *path) {
    return path[strlen(path) - 1] == '/';
}

char *copy_spec_inside(const char *folder, const char *source) {
    int name_len;
    const char *name = last_name(source, &name_len), *slash = ends_in_slash(folder) ? "" : "/";
    char *inside;
    return asprintf(&inside, "%s%s%.*s", folder, slash, name_len, name) < 0 ? NULL : inside;
}

static char *place_copy(const char *source, const char *destination) {
    int name_len;
    last_name(destination, &name_len);
    return name_len > 0 && !ends_in_slash(destination) ? strdup(destination)
                                                       : copy_spec_inside(destination, source);
}

static int refuse_half(const char *half, struct error *err) {
    error_format(err, EINVAL, "it has no %s", half);
    return error_remedy(err, "write the source, a colon and the destination");
}

int copy_spec_parse(const char *text, bool source_is_local, struct copy_spec *spec, struct error *err) {
    const char *divide = find_divide(text, source_is_local);
    if (!divide) {
        error_format(err, EINVAL, "cannot tell which colon divides the two paths");
        return error_remedy(err, "start the destination with / or ./, or write a colon in a name as \\:");
    }
    if (divide == text) return refuse_half("source", err);
    if (*divide && !divide[1]) return refuse_half("destination", err);

    AUTO_FREE char *source = unescape(text, (size_t)(divide - text));
    AUTO_FREE char *destination = *divide ? unescape(divide + 1, strlen(divide + 1)) : strdup(".");
    if (!source || !destination) return error_no_memory(err);

    /* Spilling a whole folder over the current one is too much to do unasked. */
    int name_len;
    last_name(source, &name_len);
    if (!*divide && name_len == 0) return refuse_half("destination", err);

    char *copy = place_copy(source, destination);
    if (!copy) return error_no_memory(err);
    *spec = (struct copy_spec){.source = TAKE(source), .destination = copy};
    return 0;
}

void copy_spec_free(struct copy_spec *spec) {
    free(spec->source);
    free(spec->destination);
    *spec = (struct copy_spec){0};
}
