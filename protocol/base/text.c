#include "protocol/base/text.h"

#include "protocol/base/utf8.h"
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The length of the printable UTF-8 character at `at`, or 0. */
static size_t printable_length(const uint8_t *at, size_t have) {
    uint32_t point = 0;
    size_t len = utf8_character((struct bytes){at, have}, &point);
    bool is_control = point < ' ' || (point >= 0x7f && point < 0xa0);
    bool reorders_text = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    return is_control || reorders_text ? 0 : len;
}

void text_escape(char *out, size_t out_size, const void *bytes, size_t len, enum text_lines lines) {
    const uint8_t *in = bytes;
    size_t used = 0;
    for (size_t i = 0; i < len;) {
        size_t keep = in[i] == '\n' && lines == TEXT_KEEP_LINES ? 1 : printable_length(in + i, len - i);
        if (OR_DEFAULT(keep, 4) >= out_size - used) break;
        if (keep) {
            memcpy(out + used, in + i, keep);
            used += keep;
            i += keep;
        } else {
            used += (size_t)snprintf(out + used, out_size - used, "\\x%02x", in[i++]);
        }
    }
    out[used] = '\0';
}

int text_format(char *out, size_t out_size, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int len = vsnprintf(out, out_size, format, args);
    va_end(args);
    if (len >= 0 && (size_t)len < out_size) return 0;
    errno = ENAMETOOLONG;
    return -1;
}

void text_hex(char *out, const uint8_t *bytes, size_t len) {
    *out = '\0';
    for (size_t i = 0; i < len; i++) snprintf(out + 2 * i, 3, "%02x", bytes[i]);
}

bool text_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

size_t text_count(const char *const *texts) {
    size_t count = 0;
    while (texts[count]) count++;
    return count;
}

uint64_t text_number_after(const char *text, const char *key) {
    for (const char *at = text; (at = strstr(at, key)); at++)
        if (at == text || at[-1] == '\n') return strtoull(at + strlen(key), NULL, 10);
    return 0;
}
