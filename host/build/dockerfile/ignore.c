#include "host/build/dockerfile/ignore.h"

#include "host/build/dockerfile/parse.h"
#include "host/build/dockerfile/words.h"
#include "protocol/base/text.h"
#include "protocol/base/utf8.h"
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

bool path_clean(char *path) {
    char *end = path;
    for (const char *part = path; *(part += strspn(part, "/"));) {
        size_t len = strcspn(part, "/");
        if (len == 2 && memcmp(part, "..", 2) == 0) {
            if (end == path) return false;
            end = memrchr(path, '/', (size_t)(end - path)) ?: path;
        } else if (len > 1 || part[0] != '.') {
            if (end > path) *end++ = '/';
            end = (char *)memmove(end, part, len) + len;
        }
        part += len;
    }
    *end = '\0';
    return true;
}

int ignore_parse(struct ignore *ignore, struct bytes text, struct error *err) {
    if (text.len > MAX_IGNORE_BYTES)
        return error_set(err, EFBIG, "it is over %llu MiB", MAX_IGNORE_BYTES / MIB);
    int ending = find_line_ending(text, err);
    if (ending < 0) return -1;
    for (text = utf8_without_mark(text); text.len;) {
        struct bytes line = take_text_line(&text, (char)ending);
        char copy[PATH_MAX];
        while (line.len && strchr(BLANKS, line.data[line.len - 1])) line.len--;
        if (text_format(copy, sizeof copy, "%.*s", (int)line.len, line.data) < 0)
            return error_errno(err, "a pattern");
        char *pattern = copy + strspn(copy, BLANKS);
        bool is_exception = pattern[0] == '!';
        pattern += is_exception + strspn(pattern + is_exception, BLANKS);
        if (copy[0] == '#' || !path_clean(pattern) || !pattern[0]) continue;
        ignore->has_exceptions |= is_exception;
        if (buffer_append(&ignore->patterns, is_exception ? "!" : "-", 1) < 0 ||
            buffer_append(&ignore->patterns, pattern, strlen(pattern) + 1) < 0)
            return error_no_memory(err);
    }
    return 0;
}

void ignore_free(struct ignore *ignore) {
    buffer_free(&ignore->patterns);
}

static const char *after_part(const char *path) {
    const char *end = strchrnul(path, '/');
    return end + (*end == '/');
}

static bool part_matches(const char *pattern, const char *path) {
    char wanted[PATH_MAX], name[PATH_MAX];
    *(char *)mempcpy(wanted, pattern, strcspn(pattern, "/")) = '\0';
    *(char *)mempcpy(name, path, strcspn(path, "/")) = '\0';
    return fnmatch(wanted, name, 0) == 0;
}

/* Whether it matches the path's first parts. After a mismatch, the last "**" takes one part more. In "**.log"
 * the second star also belongs to the name. */
static bool matches(const char *pattern, const char *path) {
    const char *after_stars = NULL, *taken_to = NULL;
    while (*pattern) {
        if (text_starts_with(pattern, "**") && pattern != after_stars) {
            pattern = after_stars = pattern + (pattern[2] == '/' ? 3 : 1);
            taken_to = path;
        } else if (*path && part_matches(pattern, path)) {
            pattern = after_part(pattern);
            path = after_part(path);
        } else if (after_stars && *taken_to) {
            pattern = after_stars;
            path = taken_to = after_part(taken_to);
        } else {
            return false;
        }
    }
    return true;
}

bool ignore_has(const struct ignore *ignore, const char *path) {
    const char *first = (const char *)ignore->patterns.memory;
    bool is_ignored = false;
    for (size_t at = 0; path[0] && at < ignore->patterns.len; at += strlen(first + at) + 1)
        if (is_ignored == (first[at] == '!') && matches(first + at + 1, path)) is_ignored = !is_ignored;
    return is_ignored;
}
