/* An answer: what a tool tells the model, gathered while it works. */
#pragma once

#include "host/api/mcp/clip.h"
#include "protocol/base/error.h"
#include <jansson.h>

/* Escaped and encoded, all this stays under 1 MiB, the most that the MCP SDK takes as one event. */
#define MAX_OUTPUT_BYTES (24 * KIB)
#define MAX_ASIDE_BYTES (8 * KIB)   /* for each of the other parts */
#define MAX_IMAGE_BYTES (512 * KIB) /* together */
#define MAX_IMAGES 8

enum answer_part { ANSWER_OUTPUT, ANSWER_STDERR, ANSWER_TRACEBACK, ANSWER_NOTES, ANSWER_PARTS };

struct answer {
    struct clip parts[ANSWER_PARTS];
    json_t *images;
    size_t image_bytes, images_left_out;
    bool is_error;
};

void answer_init(struct answer *answer);
void answer_free(struct answer *answer);

/* A line in kiln's own words, which is given a capital and a full stop. */
PRINTF_LIKE(2) void answer_note(struct answer *answer, const char *format, ...);
/* The same, for why the call has failed. */
#define answer_fail(answer, ...) ((answer)->is_error = true, answer_note(answer, __VA_ARGS__))
void answer_fail_with(struct answer *answer, const char *cause, const char *remedy);

/* By its first bytes: the MIME type of a format that models can see, or NULL. */
const char *image_type(struct bytes image);
/* Returns its number, from 1; or 0 if there is no room for it, which the answer will say. */
size_t answer_add_image(struct answer *answer, const char *type, struct bytes image);

/* MCP's CallToolResult. */
json_t *answer_conclude(struct answer *answer);
