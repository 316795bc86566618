#include "host/cli/map/json_text.h"

#include "protocol/base/utf8.h"
#include <ctype.h>
#include <stdbool.h>
#include <string.h>

/* After a failure, `at` is where the text went wrong. */
struct scanner {
    const uint8_t *at, *end;
    unsigned depth;
    const char *wanted; /* the name of a member of the outermost object... */
    struct bytes found; /* ...and its value */
};

static bool scan_value(struct scanner *scanner);

static bool is_at(const struct scanner *scanner, const char *word) {
    size_t len = strlen(word);
    return (size_t)(scanner->end - scanner->at) >= len && memcmp(scanner->at, word, len) == 0;
}

static bool scan_word(struct scanner *scanner, const char *word) {
    if (!is_at(scanner, word)) return false;
    scanner->at += strlen(word);
    return true;
}

static bool scan_one_of(struct scanner *scanner, const char *characters) {
    if (scanner->at == scanner->end || !*scanner->at || !strchr(characters, *scanner->at)) return false;
    scanner->at++;
    return true;
}

static void skip_blanks(struct scanner *scanner) {
    while (scan_one_of(scanner, " \t")) continue;
}

static bool scan_digits(struct scanner *scanner) {
    const uint8_t *first = scanner->at;
    while (scanner->at < scanner->end && isdigit(*scanner->at)) scanner->at++;
    return scanner->at > first;
}

static bool scan_number(struct scanner *scanner) {
    scan_word(scanner, "-");
    if (!scan_word(scanner, "0") && !scan_digits(scanner)) return false;
    if (scan_word(scanner, ".") && !scan_digits(scanner)) return false;
    if (!scan_one_of(scanner, "eE")) return true;
    scan_one_of(scanner, "+-");
    return scan_digits(scanner);
}

static bool scan_escape(struct scanner *scanner) {
    if (!scan_word(scanner, "u")) return scan_one_of(scanner, "\"\\/bfnrt");
    for (int i = 0; i < 4; i++)
        if (!scan_one_of(scanner, "0123456789abcdefABCDEF")) return false;
    return true;
}

static bool scan_string(struct scanner *scanner) {
    if (!scan_word(scanner, "\"")) return false;
    while (scanner->at < scanner->end && *scanner->at >= ' ') {
        uint8_t byte = *scanner->at++;
        if (byte == '"') return true;
        if (byte == '\\' && !scan_escape(scanner)) return false;
    }
    return false;
}

static bool scan_member(struct scanner *scanner) {
    const uint8_t *name = scanner->at + 1;
    if (!scan_string(scanner)) return false;
    size_t name_len = (size_t)(scanner->at - 1 - name);
    skip_blanks(scanner);
    if (!scan_word(scanner, ":")) return false;
    skip_blanks(scanner);

    const uint8_t *value = scanner->at;
    if (!scan_value(scanner)) return false;
    const char *wanted = scanner->depth == 1 ? scanner->wanted : NULL;
    if (wanted && strlen(wanted) == name_len && memcmp(name, wanted, name_len) == 0)
        scanner->found = (struct bytes){value, (size_t)(scanner->at - value)};
    return true;
}

static bool scan_series(struct scanner *scanner, bool (*scan_element)(struct scanner *), const char *closer) {
    if (++scanner->depth > JSON_TEXT_MAX_DEPTH) return false;
    skip_blanks(scanner);
    for (bool has_more = !is_at(scanner, closer); has_more; has_more = scan_word(scanner, ",")) {
        skip_blanks(scanner);
        if (!scan_element(scanner)) return false;
        skip_blanks(scanner);
    }
    scanner->depth--;
    return scan_word(scanner, closer);
}

static bool scan_value(struct scanner *scanner) {
    if (scan_word(scanner, "{")) return scan_series(scanner, scan_member, "}");
    if (scan_word(scanner, "[")) return scan_series(scanner, scan_value, "]");
    if (is_at(scanner, "\"")) return scan_string(scanner);
    return scan_word(scanner, "true") || scan_word(scanner, "false") || scan_word(scanner, "null") ||
           scan_number(scanner);
}

static int explain(const struct scanner *scanner, struct bytes text, struct error *err) {
    if (scanner->depth > JSON_TEXT_MAX_DEPTH)
        return error_set(err, EINVAL, "it is nested more than %d deep", JSON_TEXT_MAX_DEPTH);
    if (scanner->at == scanner->end) {
        error_format(err, EINVAL, "it is not JSON: it ends before its value does");
        return error_remedy(err, "put each value on one line; `jq -c '.[]'` does that for an array's");
    }
    if (*scanner->at == '\0') {
        error_format(err, EINVAL, "it is not JSON: byte %td is a NUL", scanner->at - text.data + 1);
        return error_remedy(err, "if the file is in UTF-16, save it as UTF-8");
    }
    error_format(err, EINVAL, "it is not JSON from byte %td on: %.*s", scanner->at - text.data + 1,
                 (int)MIN(scanner->end - scanner->at, 20), scanner->at);
    if (is_at(scanner, "NaN") || is_at(scanner, "Infinity"))
        return error_remedy(err, "JSON has no NaN or Infinity; write null or a string");
    if (is_at(scanner, "\r")) return error_remedy(err, "end lines with LF or CRLF, and not with CR alone");
    return error_remedy(err, "write one value on a line, and text in double quotes, as `jq -R .` does");
}

static bool is_utf8(struct bytes text) {
    for (size_t len; text.len > 0; text.data += len, text.len -= len)
        if (!(len = utf8_character(text, NULL))) return false;
    return true;
}

int json_text_check(struct bytes text, struct error *err) {
    struct scanner scanner = {.at = text.data, .end = text.data + text.len};
    bool is_value = scan_value(&scanner);
    if (is_value) skip_blanks(&scanner);
    if (!is_value || scanner.at < scanner.end) return explain(&scanner, text, err);
    if (is_utf8(text)) return 0;
    error_format(err, EILSEQ, "it is not UTF-8");
    return error_remedy(err, "save the file as UTF-8");
}

struct bytes json_text_member(struct bytes object, const char *name) {
    struct scanner scanner = {.at = object.data, .end = object.data + object.len, .wanted = name};
    scan_value(&scanner);
    return scanner.found;
}
