/* Knuth, Morris and Pratt's search, as it needs no earlier bytes, and takes linear time whatever a guest
 * prints. */
#include "host/store/mask.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/macros.h"
#include <stdbool.h>
#include <string.h>

#define BLOT '*'

struct pattern {
    uint32_t len;
    uint8_t *bytes;
    uint32_t borders[]; /* for each length, the longest shorter start that is also its end */
};

struct mask {
    size_t holds, added;
    struct pattern *patterns[MASK_MOST_VALUES];
};

static size_t count_of(const struct mask *mask) {
    return mask ? MIN(mask->added, MASK_MOST_VALUES) : 0;
}

static uint32_t advance(const struct pattern *pattern, uint32_t matched, uint8_t byte) {
    while (matched > 0 && pattern->bytes[matched] != byte) matched = pattern->borders[matched];
    return matched + (pattern->bytes[matched] == byte);
}

static int add_pattern(struct mask *mask, struct bytes value) {
    for (size_t i = 0; i < count_of(mask); i++)
        if (mask->patterns[i]->len == value.len &&
            memcmp(mask->patterns[i]->bytes, value.data, value.len) == 0)
            return 0;
    struct pattern *pattern = calloc(1, sizeof *pattern + (value.len + 1) * sizeof(uint32_t) + value.len);
    if (!pattern) return -1;
    pattern->len = (uint32_t)value.len;
    pattern->bytes = memcpy(&pattern->borders[value.len + 1], value.data, value.len);
    for (size_t len = 2; len <= value.len; len++)
        pattern->borders[len] = advance(pattern, pattern->borders[len - 1], value.data[len - 1]);

    struct pattern **place = &mask->patterns[mask->added++ % MASK_MOST_VALUES];
    free(*place);
    *place = pattern;
    return 0;
}

int mask_add(struct mask **mask, const char *value) {
    struct bytes plain = {(const uint8_t *)value, strlen(value)};
    if (plain.len < MASK_LEAST_BYTES) return 0;
    if (!*mask && !(*mask = mask_hold(calloc(1, sizeof **mask)))) return -1;

    /* A terminal shows each newline as two bytes. */
    AUTO_FREE uint8_t *shown = malloc(2 * plain.len);
    if (!shown) return -1;
    size_t len = 0;
    for (const char *at = value; *at; at++) {
        if (*at == '\n') shown[len++] = '\r';
        shown[len++] = (uint8_t)*at;
    }
    return add_pattern(*mask, plain) < 0 ? -1 : add_pattern(*mask, (struct bytes){shown, len});
}

struct mask *mask_hold(struct mask *mask) {
    if (mask) mask->holds++;
    return mask;
}

void mask_release(struct mask *mask) {
    if (!mask || --mask->holds > 0) return;
    for (size_t i = 0; i < count_of(mask); i++) free(mask->patterns[i]);
    free(mask);
}

/* Looks through `bytes`, of which `out` has a copy after `before` earlier ones, and blots the copy. Returns
 * how much of the pattern they end with. */
static uint32_t blot(const struct pattern *pattern, uint32_t matched, struct bytes bytes, uint8_t *out,
                     size_t before) {
    if (matched >= pattern->len) matched = 0; /* it was of a value that has given way */
    size_t blotted = 0;
    for (size_t at = 0; at < bytes.len; at++) {
        if (matched == 0) {
            const uint8_t *next = memchr(bytes.data + at, pattern->bytes[0], bytes.len - at);
            if (!next) break;
            at = (size_t)(next - bytes.data);
        }
        if ((matched = advance(pattern, matched, bytes.data[at])) < pattern->len) continue;
        size_t end = before + at + 1, len = MIN(pattern->len, end - blotted);
        memset(out + end - len, BLOT, len);
        blotted = end;
        matched = pattern->borders[matched];
    }
    return matched;
}

/* ---- Whole texts ---- */

static void blot_all(const struct mask *mask, struct bytes bytes, char *copy) {
    for (size_t i = 0; i < count_of(mask); i++) blot(mask->patterns[i], 0, bytes, (uint8_t *)copy, 0);
}

void mask_text(const struct mask *mask, char *text) {
    /* Values may overlap, so each is looked for in the text as it was. */
    AUTO_FREE char *original = mask ? strdup(text) : NULL;
    blot_all(mask, (struct bytes){(const uint8_t *)OR_DEFAULT(original, text), strlen(text)}, text);
}

static json_t *mask_string(const struct mask *mask, const json_t *string) {
    struct bytes bytes = {(const uint8_t *)json_string_value(string), json_string_length(string)};
    AUTO_FREE char *copy = malloc(bytes.len + 1);
    if (!copy) return NULL;
    blot_all(mask, bytes, memcpy(copy, bytes.data, bytes.len));
    return json_stringn(copy, bytes.len);
}

/* NOLINTNEXTLINE(misc-no-recursion): jansson bounds the depth of what it reads */
json_t *mask_json(const struct mask *mask, const json_t *value) {
    if (json_is_string(value)) return mask_string(mask, value);
    json_auto_t *copy = json_copy((json_t *)value);
    for (size_t i = 0; i < json_array_size(copy); i++)
        if (json_array_set_new(copy, i, mask_json(mask, json_array_get(value, i))) < 0) return NULL;
    for (void *at = json_object_iter(copy); at; at = json_object_iter_next(copy, at))
        if (json_object_iter_set_new(copy, at, mask_json(mask, json_object_iter_value(at))) < 0) return NULL;
    return TAKE(copy);
}

/* ---- Streams ---- */

int mask_stream_add(struct mask_stream *stream, const struct mask *mask, struct bytes bytes) {
    size_t before = stream->held.len;
    if (buffer_append(&stream->held, bytes.data, bytes.len) < 0) return -1;
    uint8_t *out = stream->held.memory + stream->held.head;
    for (size_t i = 0; i < count_of(mask); i++)
        stream->matched[i] = blot(mask->patterns[i], stream->matched[i], bytes, out, before);
    return 0;
}

static size_t longest_match(const struct mask_stream *stream) {
    size_t longest = 0;
    for (size_t i = 0; i < MASK_MOST_VALUES; i++) longest = MAX(longest, stream->matched[i]);
    return longest;
}

struct bytes mask_stream_settled(const struct mask_stream *stream) {
    struct bytes held = buffer_bytes(&stream->held);
    held.len -= MIN(held.len, longest_match(stream));
    return held;
}

struct bytes mask_stream_force(struct mask_stream *stream) {
    size_t settled = mask_stream_settled(stream).len;
    if (longest_match(stream) >= MASK_LEAST_BYTES && stream->held.len > settled)
        memset(stream->held.memory + stream->held.head + settled, BLOT, stream->held.len - settled);
    return buffer_bytes(&stream->held);
}
