#include "host/cli/operator/ini.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include "protocol/base/utf8.h"
#include <ctype.h>
#include <string.h>

#define MOST_BYTES (256 * KIB)
#define NO_BREAK_SPACE "\xc2\xa0" /* which comes with lines that are copied from a web page */
#define COMMENT_MARKS "#;"

static size_t blank_length(const char *at) {
    return text_starts_with(at, NO_BREAK_SPACE) ? strlen(NO_BREAK_SPACE) : *at == ' ' || *at == '\t';
}

static char *trim(char *text) {
    while (blank_length(text)) text += blank_length(text);
    char *end = text;
    for (char *at = text; *at; at += OR_DEFAULT(blank_length(at), 1))
        if (!blank_length(at)) end = at + 1;
    *end = '\0';
    return text;
}

/* A mark inside a word, as in a file's name, starts no comment. */
static char *cut_comment(char *text) {
    for (char *at = text; (at = strpbrk(at, COMMENT_MARKS)); at++) {
        if (at > text && !isblank((unsigned char)at[-1])) continue;
        *at = '\0';
        break;
    }
    return trim(text);
}

/* The text between an opening mark at its start and the closing one, if only a comment follows; or NULL. */
static char *enclosed(char *text, char closing) {
    char *end = strchr(text + 1, closing);
    if (!end || *cut_comment(end + 1)) return NULL;
    *end = '\0';
    return text + 1;
}

static const char *spell_as_option(char *name) {
    for (char *at = name; *at; at++) *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
    return name + strspn(name, "-");
}

static int read_heading(struct ini_entry *entry, char *line, struct error *err) {
    char *inside = enclosed(line, ']');
    if (!inside) return error_set(err, EINVAL, "a heading must end with ']'");
    entry->name = trim(inside);
    return 0;
}

static int read_setting(struct ini_entry *entry, char *line, struct error *err) {
    char *sign = strchr(line, '=');
    if (!sign) {
        error_format(err, EINVAL, "'%.100s' is not a setting", line);
        return error_remedy(err, "write NAME = VALUE, or put a # before it");
    }
    *sign = '\0';
    char *value = trim(sign + 1);
    entry->name = spell_as_option(trim(line));
    entry->value = *value == '"' || *value == '\'' ? enclosed(value, *value) : cut_comment(value);
    return entry->value ? 0 : error_set(err, EINVAL, "a value that starts with a quote must end with it");
}

static int add_entry(struct ini *ini, char *line, int number, struct error *err) {
    if (!*line || strchr(COMMENT_MARKS, *line)) return 0;
    struct ini_entry *entry = &ini->entries[ini->count++];
    entry->line = number;
    return *line == '[' ? read_heading(entry, line, err) : read_setting(entry, line, err);
}

/* Ends the line at *rest, whichever way it ends, and moves past it. */
static char *take_line(char **rest) {
    char *line = *rest, *end = line + strcspn(line, "\r\n");
    *rest = end + (text_starts_with(end, "\r\n") ? 2 : *end != '\0');
    *end = '\0';
    return line;
}

static int read_whole(struct ini *ini, const char *path, size_t *len, struct error *err) {
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    if (!file) return error_errno(err, "open %s", path);
    ini->text = malloc(MOST_BYTES + 1);
    if (!ini->text) return error_no_memory(err);
    *len = fread(ini->text, 1, MOST_BYTES + 1, file);
    if (ferror(file)) return error_errno(err, "read %s", path);
    if (*len > MOST_BYTES) return error_set(err, EFBIG, "%s is over %llu KiB", path, MOST_BYTES / KIB);
    ini->text[*len] = '\0';
    if (strlen(ini->text) == *len) return 0;
    error_format(err, EINVAL, "%s is not plain text, and may be UTF-16", path);
    return error_remedy(err, "save it as UTF-8");
}

int ini_read(struct ini *ini, const char *path, struct error *err) {
    size_t len;
    if (read_whole(ini, path, &len, err) < 0) return -1;
    /* An entry takes a character and the end of a line, at the least. */
    ini->entries = calloc(len / 2 + 1, sizeof *ini->entries);
    if (!ini->entries) return error_no_memory(err);
    char *rest = ini->text + (text_starts_with(ini->text, UTF8_MARK) ? strlen(UTF8_MARK) : 0);
    for (int number = 1; *rest; number++)
        if (add_entry(ini, trim(take_line(&rest)), number, err) < 0)
            return error_wrap(err, "%s, line %d", path, number);
    return 0;
}

void ini_free(struct ini *ini) {
    free(ini->text);
    free(ini->entries);
}
