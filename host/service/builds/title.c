#include "host/service/builds/title.h"

#include "host/service/builds/yard.h"
#include "host/service/licence.h"
#include "protocol/base/cleanup.h"
#include <ctype.h>
#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-_"
#define NAME_LETTERS LETTERS "/" /* as E2B's names may have a team's before them */
#define TAG_LETTERS LETTERS "."

static bool fold(char *out, size_t most, const char *text, size_t len, const char *letters) {
    for (; len && isspace((unsigned char)text[0]); len--) text++;
    while (len && isspace((unsigned char)text[len - 1])) len--;
    if (len == 0 || len > most) return false;
    for (size_t i = 0; i < len; i++) out[i] = (char)tolower((unsigned char)text[i]);
    out[len] = '\0';
    return strspn(out, letters) == len;
}

static int fold_tag(char tag[static TITLE_TAG_BYTES + 1], const char *text, struct error *err) {
    if (fold(tag, TITLE_TAG_BYTES, text, strlen(text), TAG_LETTERS)) return 0;
    error_format(err, EINVAL, "\"%.200s\" is not a tag", text);
    return error_remedy(err, "use up to %d letters, digits and ._-", TITLE_TAG_BYTES);
}

int title_parse(struct title *title, const char *text, struct error *err) {
    size_t len = strcspn(text, ":");
    *title = (struct title){0};
    if (fold(title->name, TITLE_NAME_BYTES, text, len, NAME_LETTERS))
        return text[len] ? fold_tag(title->tag, text + len + 1, err) : 0;
    error_format(err, EINVAL, "\"%.200s\" is not a template's name", text);
    return error_remedy(err, "use up to %d letters, digits and _-/", TITLE_NAME_BYTES);
}

int title_parse_name(struct title *title, const char *text, struct error *err) {
    if (title_parse(title, text, err) < 0) return -1;
    if (!title->tag[0] || strcmp(title->tag, DEFAULT_TAG) == 0) return 0;
    error_format(err, EINVAL, "\"%.200s\" has a tag, and this call is about a whole template", text);
    return error_remedy(err, "give \"%s\" alone", title->name);
}

static bool is_like_build_id(const char *tag) {
    return strlen(tag) == BUILD_ID_BYTES && strspn(tag, "0123456789abcdef-") == BUILD_ID_BYTES &&
           tag[8] == '-';
}

static int add_tag(json_t *tags, const char *text, struct error *err) {
    char tag[TITLE_TAG_BYTES + 1] = "";
    if (fold_tag(tag, text, err) < 0) return -1;
    if (is_like_build_id(tag))
        return error_set(err, EINVAL, "the tag %s would be taken for a build's id", tag);
    return texts_have(tags, tag) || json_array_append_new(tags, json_string(tag)) == 0 ? 0
                                                                                       : error_no_memory(err);
}

json_t *tags_parse(const json_t *words, const char *another, struct error *err) {
    json_auto_t *tags = json_array();
    if (json_array_size(words) > MAX_TAGS) {
        error_format(err, EINVAL, "a template may have at most %d tags", MAX_TAGS);
        return NULL;
    }
    *err = NO_MEMORY;
    if (another[0] && add_tag(tags, another, err) < 0) return NULL;
    for (size_t i = 0; i < json_array_size(words); i++)
        if (add_tag(tags, json_string_value(json_array_get(words, i)), err) < 0) return NULL;
    return TAKE(tags);
}
