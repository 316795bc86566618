#include "host/api/mcp/answer.h"

#include "host/http/encoding.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <ctype.h>
#include <string.h>

#define NOTE_BYTES 2000

void answer_init(struct answer *answer) {
    *answer = (struct answer){.images = json_array()};
    for (size_t i = 0; i < ANSWER_PARTS; i++)
        answer->parts[i].most_bytes = i == ANSWER_OUTPUT ? MAX_OUTPUT_BYTES : MAX_ASIDE_BYTES;
}

void answer_free(struct answer *answer) {
    for (size_t i = 0; i < ANSWER_PARTS; i++) clip_free(&answer->parts[i]);
    json_decref(TAKE(answer->images));
}

void answer_note(struct answer *answer, const char *format, ...) {
    char line[NOTE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    line[0] = (char)toupper((unsigned char)line[0]);

    struct clip *notes = &answer->parts[ANSWER_NOTES];
    clip_add_text(notes, "[kiln] ");
    clip_add_text(notes, line);
    clip_add_text(notes, line[0] && strchr(".?", line[strlen(line) - 1]) ? "\n" : ".\n");
}

void answer_fail_with(struct answer *answer, const char *cause, const char *remedy) {
    answer_fail(answer, "%s%s%s", cause, remedy[0] ? "; " : "", remedy);
}

/* ---- Images ---- */

static bool has_at(struct bytes bytes, size_t offset, const char *mark) {
    return bytes.len >= offset + strlen(mark) && memcmp(bytes.data + offset, mark, strlen(mark)) == 0;
}

const char *image_type(struct bytes image) {
    if (has_at(image, 0, "\x89PNG\r\n\x1a\n")) return "image/png";
    if (has_at(image, 0, "\xff\xd8\xff")) return "image/jpeg";
    if (has_at(image, 0, "GIF87a") || has_at(image, 0, "GIF89a")) return "image/gif";
    return has_at(image, 0, "RIFF") && has_at(image, 8, "WEBP") ? "image/webp" : NULL;
}

size_t answer_add_image(struct answer *answer, const char *type, struct bytes image) {
    AUTO(buffer_free) struct buffer text = {0};
    bool has_room =
        json_array_size(answer->images) < MAX_IMAGES && image.len <= MAX_IMAGE_BYTES - answer->image_bytes;
    if (!has_room || base64_encode(&text, image) < 0 ||
        json_array_append_new(answer->images, json_pack("{ss ss ss%}", "type", "image", "mimeType", type,
                                                        "data", buffer_bytes(&text).data, text.len)) < 0) {
        answer->images_left_out++;
        return 0;
    }
    answer->image_bytes += image.len;
    return json_array_size(answer->images);
}

/* ---- The whole ---- */

static json_t *join_parts(const struct answer *answer) {
    static const char *const headings[ANSWER_PARTS] = {
        [ANSWER_STDERR] = "[stderr]\n", [ANSWER_TRACEBACK] = "[error]\n"};
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    FILE *out = open_memstream(&text, &len);
    if (!out) return NULL;
    bool is_mid_line = false;
    for (size_t i = 0; i < ANSWER_PARTS; i++) {
        const struct clip *part = &answer->parts[i];
        if (part->seen_bytes == 0) continue;
        fprintf(out, "%s%s", is_mid_line ? "\n" : "", OR_DEFAULT(headings[i], ""));
        clip_print(part, out);
        is_mid_line = part->is_mid_line;
    }
    return fclose(out) == 0 ? value_of_bytes((struct bytes){(const uint8_t *)text, len}) : NULL;
}

json_t *answer_conclude(struct answer *answer) {
    if (answer->images_left_out)
        answer_note(answer,
                    "images left out: %zu. A reply has room for %d, with %llu KiB together; show fewer at a "
                    "time, or make them smaller",
                    answer->images_left_out, MAX_IMAGES, MAX_IMAGE_BYTES / KIB);
    json_t *content = json_pack("[{ss so}]", "type", "text", "text", join_parts(answer));
    json_array_extend(content, answer->images);
    return json_pack("{so sb}", "content", content, "isError", answer->is_error);
}
