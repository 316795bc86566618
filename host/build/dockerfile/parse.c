#include "host/build/dockerfile/parse.h"

#include "host/build/dockerfile/words.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include "protocol/base/utf8.h"
#include <ctype.h>
#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"

struct parser {
    struct bytes rest;
    char ending, escape;
    unsigned line; /* the last that was taken */
};

/* ---- Lines ---- */

int find_line_ending(struct bytes text, struct error *err) {
    if (text.len == 0) return '\n';
    if (!memchr(text.data, '\0', text.len)) return memchr(text.data, '\n', text.len) ? '\n' : '\r';
    error_format(err, EINVAL, "it is saved as UTF-16, or is not text");
    return error_remedy(err, "save it as UTF-8");
}

struct bytes take_text_line(struct bytes *text, char ending) {
    const uint8_t *end = memchr(text->data, ending, text->len);
    struct bytes line = {text->data, end ? (size_t)(end - text->data) : text->len};
    size_t used = line.len + (end != NULL);
    *text = (struct bytes){text->data + used, text->len - used};
    while (line.len && line.data[line.len - 1] == '\r') line.len--;
    return line;
}

static struct bytes next_line(struct parser *parser) {
    parser->line++;
    return take_text_line(&parser->rest, parser->ending);
}

static struct bytes skip(struct bytes text, const char *characters) {
    while (text.len && strchr(characters, text.data[0])) text = (struct bytes){text.data + 1, text.len - 1};
    return text;
}

static struct bytes trim_end(struct bytes text) {
    while (text.len && strchr(BLANKS, text.data[text.len - 1])) text.len--;
    return text;
}

static json_t *string_of(struct bytes text, struct error *err) {
    json_t *string = json_stringn(OR_DEFAULT((const char *)text.data, ""), text.len);
    if (string) return string;
    error_format(err, EINVAL, "it is not UTF-8");
    error_format_remedy(err, "save the file as UTF-8");
    return NULL;
}

/* Comments such as "# escape=`" count as directives until any other line has come. */
static int read_directives(struct parser *parser, struct error *err) {
    for (struct parser ahead = *parser; ahead.rest.len;) {
        struct bytes line = next_line(&ahead);
        char text[256], key[16], value[128];
        snprintf(text, sizeof text, "%.*s", (int)MIN(line.len, sizeof text), line.data);
        if (sscanf(text, " # %15[A-Za-z] = %127s", key, value) != 2) return 0;
        if (strcasecmp(key, "escape") != 0) continue;
        if (value[1] || !strchr("\\`", value[0]))
            return error_set(err, EINVAL, "line %u: the escape character must be \\ or `", ahead.line);
        parser->escape = value[0];
    }
    return 0;
}

/* Joins the lines of the next instruction. Blank lines and comments are left out, among those too. Returns
 * the number of the first, or 0 at the end. */
static int join_lines(struct parser *parser, struct buffer *joined, struct error *err) {
    unsigned first = 0;
    for (bool goes_on = true; goes_on && parser->rest.len;) {
        struct bytes line = trim_end(next_line(parser)), bare = skip(line, BLANKS);
        if (bare.len == 0 || bare.data[0] == '#') continue;
        if (!first) line = bare;
        first = OR_DEFAULT(first, parser->line);
        goes_on = line.data[line.len - 1] == (uint8_t)parser->escape;
        if (buffer_append(joined, line.data, line.len - goes_on) < 0) return error_no_memory(err);
    }
    return (int)first;
}

/* ---- Here-documents ---- */

static int read_document(struct parser *parser, json_t *document, bool strips_tabs, struct error *err) {
    const char *name = text_or_null(document, "name");
    AUTO(buffer_free) struct buffer content = {0}, raw = {0};
    for (;;) {
        if (parser->rest.len == 0)
            return error_set(err, EINVAL, "the here-document is not ended by a line %.100s", name);
        struct bytes line = next_line(parser), bare = skip(line, strips_tabs ? "\t" : ""),
                     word = trim_end(bare);
        bool is_end = word.len == strlen(name) && memcmp(word.data, name, word.len) == 0;
        if (is_end) line = word;
        if (buffer_append(&raw, line.data, line.len) < 0 || buffer_append(&raw, "\n", 1) < 0)
            return error_no_memory(err);
        if (is_end) break;
        if (buffer_append(&content, bare.data, bare.len) < 0 || buffer_append(&content, "\n", 1) < 0)
            return error_no_memory(err);
    }
    *err = NO_MEMORY;
    if (json_object_set_new(document, "content", string_of(buffer_bytes(&content), err)) < 0) return -1;
    return json_object_set_new(document, "raw", string_of(buffer_bytes(&raw), err));
}

/* Of <<NAME, <<-NAME, 3<<"NAME" and the like. A shift in arithmetic is not followed by a letter and no more.
 */
static json_t *document_named_at(const char *word, bool *strips_tabs) {
    word += strspn(word, "0123456789");
    if (!text_starts_with(word, "<<")) return NULL;
    *strips_tabs = word[2] == '-';
    word += 2 + *strips_tabs;
    word += strspn(word, BLANKS);
    bool is_quoted = *word && strchr("'\"\\", *word);
    const char *name = word + is_quoted;
    size_t len =
        is_quoted && *word != '\\' ? strcspn(name, (char[]){*word, 0}) : strcspn(name, BLANKS ";&|<>()");
    if (len == 0 || (!is_quoted && ((!isalpha((uint8_t)*name) && *name != '_') || name[len] == ')')))
        return NULL;
    return json_pack("{ss# sb}", "name", name, (int)len, "expands", !is_quoted);
}

static int read_documents(struct parser *parser, const char *text, json_t *documents, struct error *err) {
    for (; *(text += strspn(text, BLANKS)); text += word_length(text, parser->escape)) {
        bool strips_tabs;
        json_auto_t *document = document_named_at(text, &strips_tabs);
        if (!document) continue;
        if (read_document(parser, document, strips_tabs, err) < 0) return -1;
        if (json_array_append(documents, document) < 0) return error_no_memory(err);
    }
    return 0;
}

/* ---- Instructions ---- */

static const char *read_flags(const char *text, char escape, json_t *flags) {
    while (text_starts_with(text += strspn(text, BLANKS), "--")) {
        size_t len = word_length(text, escape), name_len = MIN(strcspn(text, "="), len);
        if (len == 2) return text + len + strspn(text + len, BLANKS);
        json_t *value =
            name_len < len ? json_stringn(text + name_len + 1, len - name_len - 1) : json_string("true");
        json_array_append_new(flags, json_pack("[s#o]", text + 2, (int)name_len - 2, value));
        text += len;
    }
    return text;
}

static json_t *list_in(const char *text) {
    json_auto_t *list = text[0] == '[' ? json_loads(text, 0, NULL) : NULL;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i))) return NULL;
    return TAKE(list);
}

static int read_instruction(struct parser *parser, const char *source, int line, json_t *all,
                            struct error *err) {
    size_t len = strcspn(source, BLANKS);
    AUTO_FREE char *name = strndup(source, len);
    json_auto_t *flags = json_array(), *documents = json_array();
    if (!name || !flags || !documents) return error_no_memory(err);
    if (strstr(name, NO_BREAK_SPACE)) {
        error_format(err, EINVAL, "it has a no-break space in place of a blank");
        return error_remedy(err, "type that part anew, as it was pasted from a page");
    }
    for (char *at = name; *at; at++) *at = (char)toupper((uint8_t)*at);
    const char *text = read_flags(source + len, parser->escape, flags);
    json_auto_t *list = list_in(text);
    bool takes_documents =
        !list && (strcmp(name, "RUN") == 0 || strcmp(name, "COPY") == 0 || strcmp(name, "ADD") == 0);
    if (takes_documents && read_documents(parser, text, documents, err) < 0) return -1;
    json_t *instruction = json_pack("{ss si ss sO ss sO* sO}", "name", name, "line", line, "source", source,
                                    "flags", flags, "text", text, "list", list, "documents", documents);
    return json_array_append_new(all, instruction) < 0 ? error_no_memory(err) : 0;
}

int dockerfile_parse(struct dockerfile *dockerfile, struct bytes text, struct error *err) {
    *dockerfile = (struct dockerfile){.instructions = json_array()};
    if (text.len > MAX_DOCKERFILE_BYTES)
        return error_set(err, EFBIG, "it is over %llu MiB", MAX_DOCKERFILE_BYTES / MIB);
    int ending = find_line_ending(text, err);
    struct parser parser = {utf8_without_mark(text), (char)ending, .escape = '\\'};
    if (ending < 0 || read_directives(&parser, err) < 0) return -1;
    dockerfile->escape = parser.escape;
    for (;;) {
        AUTO(buffer_free) struct buffer joined = {0};
        int line = join_lines(&parser, &joined, err);
        if (line <= 0) return line;
        if (json_array_size(dockerfile->instructions) == MAX_INSTRUCTIONS)
            return error_set(err, E2BIG, "it has over %d instructions", MAX_INSTRUCTIONS);
        json_auto_t *source = string_of(trim_end(skip(buffer_bytes(&joined), BLANKS)), err);
        if (!source ||
            read_instruction(&parser, json_string_value(source), line, dockerfile->instructions, err) < 0)
            return error_wrap(err, "line %d", line);
    }
}

void dockerfile_close(struct dockerfile *dockerfile) {
    json_decref(TAKE(dockerfile->instructions));
}
