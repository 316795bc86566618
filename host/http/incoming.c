#include "host/http/incoming.h"

#include "protocol/base/cleanup.h"
#include <string.h>

const char *http_find_header(const struct http_header *headers, const char *name) {
    for (; headers && headers->name; headers++)
        if (strcasecmp(headers->name, name) == 0) return headers->value;
    return NULL;
}

#define NOT_HTTP "not valid HTTP/1.1 (%s)"

/* Checks the bytes around the body. llhttp has no limit on them, and some of its versions take lines that a
 * proxy in front of us could read otherwise. */
static void check_framing(struct incoming *incoming, const char *end) {
    for (; incoming->unchecked < end && !incoming->fault.code; incoming->unchecked++) {
        char last = incoming->last_framing, next = incoming->last_framing = *incoming->unchecked;
        if ((last == '\r') != (next == '\n'))
            error_set(&incoming->fault, EPROTO, NOT_HTTP, "a line does not end with CR LF");
        if (last == '\n' && (next == ' ' || next == '\t'))
            error_set(&incoming->fault, EPROTO, NOT_HTTP, "a line is folded");
        if (++incoming->framing_bytes > incoming->max_head_bytes)
            error_set(&incoming->fault, E2BIG, "longer than %zu bytes outside its body",
                      incoming->max_head_bytes);
    }
}

/* Trailers come by the same callbacks as headers, and are dropped. */
static int on_text(llhttp_t *parser, const char *text, size_t len) {
    struct incoming *incoming = parser->data;
    return incoming->stage == INCOMING_HEAD ? buffer_append(&incoming->texts, text, len) : 0;
}

static int on_text_end(llhttp_t *parser) {
    return on_text(parser, "", 1);
}

static int on_header_end(llhttp_t *parser) {
    struct incoming *incoming = parser->data;
    if (incoming->stage != INCOMING_HEAD) return 0;
    struct buffer *texts = &incoming->texts;
    while (texts->memory[texts->len - 1] == ' ' || texts->memory[texts->len - 1] == '\t') texts->len--;
    incoming->header_count++;
    return on_text_end(parser);
}

static char *take_text(char **texts) {
    char *text = *texts;
    *texts += strlen(text) + 1;
    return text;
}

static int on_head_end(llhttp_t *parser) {
    struct incoming *incoming = parser->data;
    incoming->headers = calloc(incoming->header_count + 1, sizeof *incoming->headers);
    if (!incoming->headers) return -1;

    char *texts = (char *)incoming->texts.memory;
    if (parser->type == HTTP_REQUEST) incoming->target = take_text(&texts);
    for (size_t i = 0; i < incoming->header_count; i++) {
        incoming->headers[i].name = take_text(&texts);
        incoming->headers[i].value = take_text(&texts);
    }
    if (incoming->answers_head || parser->status_code == 204 || parser->status_code == 304)
        parser->flags |= F_SKIPBODY;
    incoming->keeps_alive = llhttp_should_keep_alive(parser);
    incoming->stage = INCOMING_BODY;
    return HPE_PAUSED;
}

/* Moves each chunk up to the one before, so that all that was read at once is offered at once. */
static int on_body(llhttp_t *parser, const char *data, size_t len) {
    struct incoming *incoming = parser->data;
    check_framing(incoming, data);
    incoming->unchecked = data + len;
    incoming->framing_bytes = 0;

    struct bytes *body = &incoming->body;
    if (body->len)
        memmove((uint8_t *)body->data + body->len, data, len);
    else
        body->data = (const uint8_t *)data;
    body->len += len;
    return 0;
}

static int on_end(llhttp_t *parser) {
    ((struct incoming *)parser->data)->stage = INCOMING_WHOLE;
    return HPE_PAUSED;
}

static const llhttp_settings_t CALLBACKS = {
    .on_url = on_text,
    .on_url_complete = on_text_end,
    .on_header_field = on_text,
    .on_header_field_complete = on_text_end,
    .on_header_value = on_text,
    .on_header_value_complete = on_header_end,
    .on_headers_complete = on_head_end,
    .on_body = on_body,
    .on_message_complete = on_end,
};

void incoming_init(struct incoming *incoming, llhttp_type_t type, size_t max_head_bytes) {
    *incoming = (struct incoming){.max_head_bytes = max_head_bytes};
    llhttp_init(&incoming->parser, type, &CALLBACKS);
    incoming->parser.data = incoming;
}

int incoming_parse(struct incoming *incoming, struct buffer *input, struct error *err) {
    if (incoming->body.len || incoming->stage == INCOMING_WHOLE) return 0;
    bool was_in_head = incoming->stage == INCOMING_HEAD;
    struct bytes bytes = buffer_bytes(input);
    size_t len = bytes.len = was_in_head ? MIN(bytes.len, incoming->max_head_bytes + 1) : bytes.len;

    /* Even with no input there is work: a message without a body ends right after its head. */
    const char *start = incoming->unchecked = len ? (const char *)bytes.data : "";
    llhttp_t *parser = &incoming->parser;
    size_t fed = parser->type == HTTP_REQUEST ? request_line_feed(&incoming->line, parser, bytes) : 0;
    llhttp_errno_t result = llhttp_execute(parser, start + fed, len - fed);
    if (result == HPE_PAUSED) {
        len = llhttp_get_error_pos(parser) - start;
        llhttp_resume(parser);
    } else if (result != HPE_OK) {
        return error_set(err, EPROTO, NOT_HTTP, llhttp_get_error_reason(parser));
    }
    check_framing(incoming, start + len);
    if (incoming->fault.code) return ERROR_RESULT(*err = incoming->fault);
    if (was_in_head && incoming->stage != INCOMING_HEAD) incoming->framing_bytes = 0;
    buffer_consume(input, len);
    return 0;
}

void incoming_finish(struct incoming *incoming) {
    if (incoming->stage == INCOMING_BODY) llhttp_finish(&incoming->parser);
}

uint64_t incoming_awaited_bytes(const struct incoming *incoming) {
    return incoming->stage == INCOMING_BODY ? incoming->parser.content_length : 0;
}

void incoming_free(struct incoming *incoming) {
    free(TAKE(incoming->headers));
    buffer_free(&incoming->texts);
}
