/* Knuth, Morris and Pratt's search, as it needs no earlier bytes, and takes linear time whatever a guest
 * prints. */
#include "host/store/mask.h"

#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/macros.h"
#include <ctype.h>
#include <string.h>

#define BLOT '*'
#define TELLING_BYTES \
    16 /* of a lent value's start, which a limit on some text may have cut off from the rest */

struct pattern {
    uint32_t len;
    bool is_lent;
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

static int add_pattern(struct mask *mask, struct bytes value, bool is_lent) {
    for (size_t i = 0; i < count_of(mask); i++) {
        struct pattern *known = mask->patterns[i];
        if (known->len != value.len || memcmp(known->bytes, value.data, value.len) != 0) continue;
        known->is_lent |= is_lent;
        return 0;
    }
    struct pattern *pattern = calloc(1, sizeof *pattern + (value.len + 1) * sizeof(uint32_t) + value.len);
    if (!pattern) return -1;
    pattern->len = (uint32_t)value.len;
    pattern->is_lent = is_lent;
    pattern->bytes = memcpy(&pattern->borders[value.len + 1], value.data, value.len);
    for (size_t len = 2; len <= value.len; len++)
        pattern->borders[len] = advance(pattern, pattern->borders[len - 1], value.data[len - 1]);

    struct pattern **place = &mask->patterns[mask->added++ % MASK_MOST_VALUES];
    free(*place);
    *place = pattern;
    return 0;
}

static int add_respelt(struct mask *mask, struct bytes value, uint8_t letter, const char *spelling,
                       bool is_lent) {
    AUTO_FREE char *respelt = malloc(value.len * strlen(spelling) + 1);
    if (!respelt) return -1;
    char *end = respelt;
    for (const uint8_t *at = value.data; at < value.data + value.len; at++)
        end = *at == letter ? stpcpy(end, spelling) : mempcpy(end, at, 1);
    return add_pattern(mask, (struct bytes){(const uint8_t *)respelt, (size_t)(end - respelt)}, is_lent);
}

int mask_add(struct mask **mask, const char *value, bool is_lent) {
    /* Most programs drop the space around a value. */
    while (isspace((uint8_t)*value)) value++;
    struct bytes plain = {(const uint8_t *)value, strlen(value)};
    while (plain.len > 0 && isspace(plain.data[plain.len - 1])) plain.len--;
    if (plain.len < MASK_LEAST_BYTES) return 0;
    if (!*mask && !(*mask = mask_hold(calloc(1, sizeof **mask)))) return -1;

    /* Also as a terminal shows it, and as the log quotes it in a command. */
    return add_pattern(*mask, plain, is_lent)
               ?: add_respelt(*mask, plain, '\n', "\r\n", is_lent)
               ?: add_respelt(*mask, plain, '\'', "'\\''", is_lent);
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

struct canvas {
    uint8_t *copy;   /* of the bytes that are searched, after some earlier ones */
    size_t before;   /* how many of those */
    size_t overhang; /* how many that are earlier still belong to a value */
};

/* Returns how much of the pattern the bytes end with. */
static uint32_t blot(const struct pattern *pattern, uint32_t matched, struct bytes bytes,
                     struct canvas *canvas) {
    uint32_t enough = pattern->is_lent ? MIN(pattern->len, TELLING_BYTES) : pattern->len;
    size_t blotted = 0;
    for (size_t at = 0; at < bytes.len; at++) {
        if (matched == 0) {
            const uint8_t *next = memchr(bytes.data + at, pattern->bytes[0], bytes.len - at);
            if (!next) break;
            at = (size_t)(next - bytes.data);
        }
        if ((matched = advance(pattern, matched, bytes.data[at])) < enough) continue;
        size_t end = canvas->before + at + 1, len = MIN(matched, end - blotted);
        memset(canvas->copy + end - len, BLOT, len);
        if (matched > end) canvas->overhang = MAX(canvas->overhang, matched - end);
        blotted = end;
        if (matched == pattern->len) matched = pattern->borders[matched];
    }
    return matched;
}

/* ---- Whole texts ---- */

static void blot_all(const struct mask *mask, struct bytes bytes, char *copy) {
    for (size_t i = 0; i < count_of(mask); i++)
        blot(mask->patterns[i], 0, bytes, &(struct canvas){.copy = (uint8_t *)copy});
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
    return value_of_bytes(
        (struct bytes){(const uint8_t *)copy, bytes.len}); /* a start can end inside a letter */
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

static void blot_end(struct buffer *buffer, size_t most_bytes) {
    size_t len = MIN(buffer->len, most_bytes);
    if (len) memset(buffer->memory + buffer->head + buffer->len - len, BLOT, len);
}

int mask_stream_add(struct mask_stream *stream, const struct mask *mask, struct bytes bytes,
                    struct buffer *taken) {
    struct canvas canvas = {.before = stream->held.len};
    if (buffer_append(&stream->held, bytes.data, bytes.len) < 0) return -1;
    canvas.copy = stream->held.memory + stream->held.head;

    /* A value must not inherit the match of the one that gave way to it. */
    for (; mask && stream->known < mask->added; stream->known++)
        stream->matched[stream->known % MASK_MOST_VALUES] = 0;
    stream->unsettled = 0;
    for (size_t i = 0; i < count_of(mask); i++) {
        stream->matched[i] = blot(mask->patterns[i], stream->matched[i], bytes, &canvas);
        if (mask->patterns[i]->is_lent) stream->unsettled = MAX(stream->unsettled, stream->matched[i]);
    }
    blot_end(taken, canvas.overhang);
    return 0;
}

struct bytes mask_stream_settled(const struct mask_stream *stream) {
    struct bytes held = buffer_bytes(&stream->held);
    held.len -= MIN(held.len, stream->unsettled);
    return held;
}

struct bytes mask_stream_force(struct mask_stream *stream) {
    if (stream->unsettled >= MASK_LEAST_BYTES) blot_end(&stream->held, stream->unsettled);
    return buffer_bytes(&stream->held);
}
