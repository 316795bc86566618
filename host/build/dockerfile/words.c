#include "host/build/dockerfile/words.h"

#include "protocol/base/buffer.h"
#include "protocol/base/cleanup.h"
#include <fnmatch.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define MAX_DEPTH 32
#define MAX_TRIMMED_BYTES (4 * KIB) /* each prefix of which is tried */

/* ---- Splitting ---- */

size_t word_length(const char *text, char escape) {
    const char *at = text;
    unsigned braces = 0;
    for (char quote = 0; *at && (quote || braces || !strchr(BLANKS, *at)); at++) {
        if (*at == escape && quote != '\'' && at[1])
            at++;
        else if (quote)
            quote = (char)(*at == quote ? 0 : quote);
        else if (*at == '"' || *at == '\'')
            quote = *at;
        else
            braces += (unsigned)(*at == '$' && at[1] == '{') - (braces && *at == '}');
    }
    return (size_t)(at - text);
}

json_t *split_into_words(const char *text, char escape) {
    json_auto_t *words = json_array();
    while (*(text += strspn(text, BLANKS))) {
        size_t len = word_length(text, escape);
        if (json_array_append_new(words, json_stringn(text, len)) < 0) return NULL;
        text += len;
    }
    return TAKE(words);
}

/* ---- Expanding ---- */

struct reading {
    const char *at;
    const struct scope *scope;
    bool has_quotes;
    unsigned depth;
    struct error *err;
};

static int expand_until(struct reading *reading, char stop, struct buffer *out);

static int put(struct reading *reading, struct buffer *out, const char *text, size_t len) {
    if (len > MAX_WORD_BYTES - out->len)
        return error_set(reading->err, E2BIG, "a word grows to over %llu KiB", MAX_WORD_BYTES / KIB);
    return buffer_append(out, text, len) < 0 ? error_no_memory(reading->err) : 0;
}

/* ${NAME#PATTERN} and its three relatives. */
static int put_trimmed(struct reading *reading, struct buffer *out, const char *value, const char *sign,
                       const char *pattern) {
    size_t len = strlen(value);
    if (len > MAX_TRIMMED_BYTES || strlen(pattern) > NAME_MAX)
        return error_set(reading->err, E2BIG, "a value or its pattern is too long to be trimmed");
    for (size_t i = 0; i <= len; i++) {
        char part[MAX_TRIMMED_BYTES + 1];
        size_t cut = sign[1] == sign[0] ? len - i : i;
        *(char *)mempcpy(part, sign[0] == '#' ? value : value + len - cut, cut) = '\0';
        if (fnmatch(pattern, part, 0) == 0)
            return put(reading, out, sign[0] == '#' ? value + cut : value, len - cut);
    }
    return put(reading, out, value, len);
}

static size_t sign_length(const char *at) {
    if (*at == '#' || *at == '%') return at[1] == *at ? 2 : 1;
    size_t colon = *at == ':';
    return at[colon] && strchr("-+?", at[colon]) ? colon + 1 : 0;
}

/* NOLINTBEGIN(misc-no-recursion): down to MAX_DEPTH */

/* From after the name in ${NAME:-WORD} and the like. `value` is NULL if the variable is not set. */
static int expand_modified(struct reading *reading, struct bytes name, const char *value,
                           struct buffer *out) {
    AUTO(buffer_free) struct buffer operand = {0};
    char sign[3] = "";
    size_t len = sign_length(reading->at);
    if (len == 0 || name.len == 0) {
        error_format(reading->err, EINVAL, "\"${%.60s\" is no substitution that kiln knows",
                     (const char *)name.data);
        return error_remedy(reading->err,
                            "use ${NAME}, or after the name one of :- - :+ + :? ? # ## %% %%%%");
    }
    memcpy(sign, reading->at, len);
    reading->at += len;
    if (expand_until(reading, '}', &operand) < 0 || put(reading, &operand, "", 1) < 0) return -1;
    const char *word = (const char *)operand.memory, kind = sign[len - 1];
    if (kind == '#' || kind == '%') return put_trimmed(reading, out, OR_DEFAULT(value, ""), sign, word);
    bool is_set = value && (value[0] || sign[0] != ':');
    if (kind == '?' && !is_set)
        return error_set(reading->err, EINVAL, "%.*s: %.200s", (int)name.len, name.data,
                         word[0] ? word : "it must be set");
    const char *chosen = kind == '+' ? (is_set ? word : "") : is_set ? value : word;
    return put(reading, out, chosen, strlen(chosen));
}

/* From after the dollar sign. */
static int expand_variable(struct reading *reading, struct buffer *out) {
    bool has_braces = *reading->at == '{';
    const char *name = reading->at + has_braces;
    size_t len = strspn(name, NAME_CHARACTERS);
    const char *value = json_string_value(json_object_getn(reading->scope->variables, name, len));
    reading->at = name + len;
    if (!has_braces && len == 0) return put(reading, out, "$", 1);
    if (has_braces && (*reading->at != '}' || len == 0))
        return expand_modified(reading, (struct bytes){(const uint8_t *)name, len}, value, out);
    reading->at += has_braces;
    return value ? put(reading, out, value, strlen(value)) : 0;
}

static int copy_single_quoted(struct reading *reading, struct buffer *out) {
    const char *start = reading->at, *end = strchr(start, '\'');
    if (!end) return error_set(reading->err, EINVAL, "a ' is not closed");
    reading->at = end + 1;
    return put(reading, out, start, (size_t)(end - start));
}

static int expand_next(struct reading *reading, char stop, struct buffer *out) {
    char escape = reading->scope->escape, first = *reading->at++, next = *reading->at;
    bool is_bare = reading->has_quotes && stop != '"';
    if (first == '$') return expand_variable(reading, out);
    if (first == '\'' && is_bare) return copy_single_quoted(reading, out);
    if (first == '"' && is_bare) return expand_until(reading, '"', out);
    bool escapes = first == escape && next && (is_bare || next == '$' || next == escape || next == stop);
    return put(reading, out, escapes ? reading->at++ : &first, 1);
}

static int expand_until(struct reading *reading, char stop, struct buffer *out) {
    if (++reading->depth > MAX_DEPTH)
        return error_set(reading->err, E2BIG, "substitutions are nested too deeply");
    while (*reading->at != stop) {
        if (!*reading->at)
            return error_set(reading->err, EINVAL, "a %s is not closed", stop == '"' ? "\"" : "${");
        if (expand_next(reading, stop, out) < 0) return -1;
    }
    reading->at += stop != '\0';
    reading->depth--;
    return 0;
}

/* NOLINTEND(misc-no-recursion) */

static json_t *expand(struct reading reading) {
    AUTO(buffer_free) struct buffer out = {0};
    if (expand_until(&reading, '\0', &out) < 0) return NULL;
    json_t *text = json_stringn(OR_DEFAULT((const char *)out.memory, ""), out.len);
    if (!text) error_format(reading.err, EINVAL, "a substitution cuts a character in two");
    return text;
}

json_t *word_expand(const char *word, const struct scope *scope, struct error *err) {
    return expand((struct reading){word, scope, .has_quotes = true, .err = err});
}

json_t *document_expand(const char *text, const struct scope *scope, struct error *err) {
    return expand((struct reading){text, &(struct scope){scope->variables, '\\'}, .err = err});
}
