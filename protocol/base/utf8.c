#include "protocol/base/utf8.h"

#include <stdbool.h>
#include <string.h>

static const char replacement[3] = "\xef\xbf\xbd";

struct bytes utf8_without_mark(struct bytes bytes) {
    const size_t len = strlen(UTF8_MARK);
    bool has_mark = bytes.len >= len && memcmp(bytes.data, UTF8_MARK, len) == 0;
    return has_mark ? (struct bytes){bytes.data + len, bytes.len - len} : bytes;
}

static size_t length_by_first(uint8_t first) {
    return first < 0x80 ? 1 : first < 0xc0 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : first < 0xf8 ? 4 : 0;
}

static bool continues(uint8_t byte) {
    return (byte & 0xc0) == 0x80;
}

size_t utf8_character(struct bytes bytes, uint32_t *point) {
    static const uint32_t lowest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t len = length_by_first(bytes.data[0]);
    if (len == 0 || len > bytes.len) return 0;

    uint32_t value = len == 1 ? bytes.data[0] : bytes.data[0] & (0x7fU >> len);
    for (size_t i = 1; i < len; i++) {
        if (!continues(bytes.data[i])) return 0;
        value = value << 6 | (bytes.data[i] & 0x3f);
    }
    if (point) *point = value;
    bool is_surrogate = value >= 0xd800 && value <= 0xdfff;
    return value >= lowest[len] && value <= 0x10ffff && !is_surrogate ? len : 0;
}

size_t utf8_unfinished(struct bytes bytes) {
    for (size_t len = 1; len <= 3 && len <= bytes.len; len++) {
        uint8_t byte = bytes.data[bytes.len - len];
        if (!continues(byte)) return length_by_first(byte) > len ? len : 0;
    }
    return 0;
}

static size_t sound_length(struct bytes bytes) {
    size_t at = 0;
    for (size_t len = 1; len && at < bytes.len; at += len)
        len =
            bytes.data[at] < 0x80 ? 1 : utf8_character((struct bytes){bytes.data + at, bytes.len - at}, NULL);
    return at;
}

int utf8_mend(struct buffer *out, struct bytes bytes) {
    while (bytes.len) {
        size_t len = sound_length(bytes);
        if (len && buffer_append(out, bytes.data, len) < 0) return -1;
        if (len == bytes.len) break;
        if (buffer_append(out, replacement, sizeof replacement) < 0) return -1;
        bytes = (struct bytes){bytes.data + len + 1, bytes.len - len - 1};
    }
    return 0;
}
