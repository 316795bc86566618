#include "host/api/mcp/clip.h"

#include "protocol/base/macros.h"
#include "protocol/base/utf8.h"
#include <inttypes.h>
#include <string.h>

#define NEAR_BYTES 1000
#define MAX_CONTINUATIONS 3 /* in a character of UTF-8 */

static bool is_continuation(uint8_t byte) {
    return (byte & 0xc0) == 0x80;
}

static struct bytes after(struct bytes bytes, size_t len) {
    return len ? (struct bytes){bytes.data + len, bytes.len - len} : bytes;
}

struct bytes trim_cut_end(struct bytes piece) {
    if (piece.len == 0) return piece;
    struct bytes near = after(piece, piece.len - MIN(piece.len, NEAR_BYTES));
    const uint8_t *newline = memrchr(near.data, '\n', near.len);
    return (struct bytes){piece.data,
                          newline ? (size_t)(newline + 1 - piece.data) : piece.len - utf8_unfinished(piece)};
}

struct bytes skip_broken_character(struct bytes piece) {
    size_t len = 0;
    while (len < MIN(piece.len, MAX_CONTINUATIONS) && is_continuation(piece.data[len])) len++;
    return after(piece, len);
}

struct bytes trim_cut_start(struct bytes piece) {
    const uint8_t *newline = piece.len ? memchr(piece.data, '\n', MIN(piece.len, NEAR_BYTES)) : NULL;
    return newline ? after(piece, (size_t)(newline + 1 - piece.data)) : skip_broken_character(piece);
}

/* What there is no memory for counts as left out. */
void clip_add(struct clip *clip, struct bytes bytes) {
    if (bytes.len == 0) return;
    size_t half = clip->most_bytes / 2;
    size_t for_head = clip->seen_bytes < half ? MIN(half - clip->seen_bytes, bytes.len) : 0;
    size_t for_tail = MIN(bytes.len - for_head, half);
    clip->seen_bytes += bytes.len;
    clip->is_mid_line = bytes.data[bytes.len - 1] != '\n';
    if (for_head) buffer_append(&clip->head, bytes.data, for_head);
    if (clip->tail.len + for_tail > half) buffer_consume(&clip->tail, clip->tail.len + for_tail - half);
    if (for_tail) buffer_append(&clip->tail, bytes.data + bytes.len - for_tail, for_tail);
}

void clip_add_text(struct clip *clip, const char *text) {
    clip_add(clip, (struct bytes){(const uint8_t *)text, strlen(text)});
}

void clip_end_line(struct clip *clip) {
    if (clip->is_mid_line) clip_add_text(clip, "\n");
}

static void print_bytes(struct bytes bytes, FILE *out) {
    if (bytes.len) fwrite(bytes.data, 1, bytes.len, out);
}

void clip_print(const struct clip *clip, FILE *out) {
    struct bytes head = buffer_bytes(&clip->head), tail = buffer_bytes(&clip->tail);
    if (head.len + tail.len == clip->seen_bytes) {
        print_bytes(head, out);
    } else {
        head = trim_cut_end(head);
        tail = trim_cut_start(tail);
        print_bytes(head, out);
        fprintf(out,
                "%s[kiln] %" PRIu64 " bytes are left out here. To see them, print less at a time, or write "
                "to a file and read that in parts.\n",
                head.len && head.data[head.len - 1] != '\n' ? "\n" : "",
                clip->seen_bytes - head.len - tail.len);
    }
    print_bytes(tail, out);
}

void clip_free(struct clip *clip) {
    buffer_free(&clip->head);
    buffer_free(&clip->tail);
}
