#include "host/http/encoding.h"

#include <errno.h>
#include <string.h>

static const char BASE64_DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
static const char HEX_DIGITS[] = "0123456789ABCDEF";

static bool is_unreserved(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || strchr("-._~", c);
}

int percent_encode(struct buffer *out, const char *text) {
    for (; *text; text++) {
        const char escape[] = {'%', HEX_DIGITS[(uint8_t)*text >> 4], HEX_DIGITS[*text & 15]};
        int result = is_unreserved(*text) ? buffer_append(out, text, 1) : buffer_append(out, escape, 3);
        if (result < 0) return -1;
    }
    return 0;
}

static int hex_value(char c) {
    if (c >= '0' && c <= '9') return c - '0';
    if (c >= 'a' && c <= 'f') return c - 'a' + 10;
    return c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1;
}

int percent_decode(char *text, bool is_query) {
    char *to = text;
    for (const char *from = text; *from; from++) {
        if (*from != '%') {
            *to++ = is_query && *from == '+' ? ' ' : *from;
            continue;
        }
        int high = hex_value(from[1]), low = high < 0 ? -1 : hex_value(from[2]);
        if (low < 0 || high + low == 0) return -1;
        *to++ = high << 4 | low;
        from += 2;
    }
    *to = '\0';
    return 0;
}

/* All that commands print passes through base64, so both ways go by tables. */
#define NOT_A_DIGIT 64
static char digit_pairs[64 * 64][2];
static uint8_t digit_values[256];

__attribute__((constructor)) static void fill_tables(void) {
    memset(digit_values, NOT_A_DIGIT, sizeof digit_values);
    for (int i = 0; i < 64; i++) digit_values[(uint8_t)BASE64_DIGITS[i]] = i;
    digit_values['-'] = digit_values['+'];
    digit_values['_'] = digit_values['/'];
    for (int i = 0; i < 64 * 64; i++) {
        digit_pairs[i][0] = BASE64_DIGITS[i / 64];
        digit_pairs[i][1] = BASE64_DIGITS[i % 64];
    }
}

static inline void encode_group(uint8_t to[4], const uint8_t from[3]) {
    uint32_t bits = from[0] << 16 | from[1] << 8 | from[2];
    memcpy(to, digit_pairs[bits >> 12], 2);
    memcpy(to + 2, digit_pairs[bits & 0xfff], 2);
}

int base64_encode(struct buffer *out, struct bytes bytes) {
    uint8_t *to = buffer_reserve(out, BASE64_LEN(bytes.len));
    if (!to) return -1;
    out->len += BASE64_LEN(bytes.len);
    for (; bytes.len >= 3; bytes.data += 3, bytes.len -= 3, to += 4) encode_group(to, bytes.data);
    if (bytes.len == 0) return 0;

    uint8_t last[3] = {0};
    memcpy(last, bytes.data, bytes.len);
    encode_group(to, last);
    memset(to + 1 + bytes.len, '=', 3 - bytes.len);
    return 0;
}

static inline bool decode_group(uint8_t to[3], const uint8_t from[4]) {
    uint32_t a = digit_values[from[0]], b = digit_values[from[1]];
    uint32_t c = digit_values[from[2]], d = digit_values[from[3]];
    uint32_t bits = a << 18 | b << 12 | c << 6 | d;
    to[0] = bits >> 16;
    to[1] = bits >> 8;
    to[2] = bits;
    return !((a | b | c | d) & NOT_A_DIGIT);
}

static size_t unpadded_len(const char *text) {
    size_t len = strlen(text);
    if (len == 0 || len % 4 || text[len - 1] != '=') return len;
    return text[len - 2] == '=' ? len - 2 : len - 1;
}

int base64_decode(struct buffer *out, const char *text) {
    size_t len = unpadded_len(text), left = len;
    uint8_t *to = buffer_reserve(out, len / 4 * 3 + 3);
    if (!to) {
        errno = ENOMEM;
        return -1;
    }
    bool is_valid = len % 4 != 1;
    for (; left >= 4; text += 4, left -= 4, to += 3) is_valid &= decode_group(to, (const uint8_t *)text);

    uint8_t last[4] = {'A', 'A', 'A', 'A'};
    memcpy(last, text, left);
    if (!is_valid || !decode_group(to, last)) {
        errno = EINVAL;
        return -1;
    }
    out->len += len * 3 / 4;
    return 0;
}
