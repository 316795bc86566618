#include "host/notary/rewriter.h"

#include <ctype.h>
#include <stdio.h>

/* ---- Requests ---- */

static int run_out_of_memory(struct rewriter *rewriter) {
    return error_set(&rewriter->refusal, HTTP_STATUS_SERVICE_UNAVAILABLE, "out of memory");
}

static int emit(struct rewriter *rewriter, const void *bytes, size_t len) {
    return buffer_append(rewriter->out, bytes, len) < 0 ? run_out_of_memory(rewriter) : 0;
}

/* Trailers come here too, and are dropped. */
static int on_text(llhttp_t *parser, const char *at, size_t len) {
    struct rewriter *rewriter = parser->data;
    if (rewriter->request_phase != REQUEST_HEAD) return 0;
    return buffer_append(&rewriter->texts, at, len) < 0 ? run_out_of_memory(rewriter) : 0;
}

static int on_text_end(llhttp_t *parser) {
    struct buffer *texts = &((struct rewriter *)parser->data)->texts;
    while (texts->len && isblank(texts->memory[texts->head + texts->len - 1])) texts->len--;
    return on_text(parser, "", 1);
}

/* Many servers leave the body of such a request unread, and would take it for the start of the next. */
static bool has_unexpected_body(const llhttp_t *parser) {
    return (parser->flags & F_CHUNKED || parser->content_length) &&
           (parser->method == HTTP_GET || parser->method == HTTP_HEAD || parser->method == HTTP_OPTIONS);
}

static int on_head(llhttp_t *parser) {
    struct rewriter *rewriter = parser->data;
    struct head head = {llhttp_method_name(parser->method), parser->http_minor,
                        buffer_bytes(&rewriter->texts), has_unexpected_body(parser)};
    if (parser->http_major != 1)
        return error_set(&rewriter->refusal, HTTP_STATUS_HTTP_VERSION_NOT_SUPPORTED,
                         "a host that has a secret is reached with HTTP/1.1");
    if (head_write(&head, rewriter->terms, rewriter->place, rewriter->out, &rewriter->refusal) < 0) return -1;
    buffer_free(&rewriter->texts);
    rewriter->is_last = head.is_last;
    rewriter->request_phase = REQUEST_BODY;
    rewriter->answer_phase = ANSWER_AWAITED;
    return 0;
}

/* Chunks are framed anew, so that the server sees none of the guest's spelling. */
static int on_body(llhttp_t *parser, const char *at, size_t len) {
    struct rewriter *rewriter = parser->data;
    char size[24];
    if (!(parser->flags & F_CHUNKED) || len == 0) return emit(rewriter, at, len);
    if (emit(rewriter, size, (size_t)snprintf(size, sizeof size, "%zx\r\n", len)) < 0) return -1;
    return emit(rewriter, at, len) < 0 ? -1 : emit(rewriter, "\r\n", 2);
}

static int on_request_end(llhttp_t *parser) {
    struct rewriter *rewriter = parser->data;
    if (parser->flags & F_CHUNKED && emit(rewriter, "0\r\n\r\n", 5) < 0) return -1;
    rewriter->request_phase = REQUEST_SENT;
    return HPE_PAUSED;
}

static void begin_request(struct rewriter *rewriter) {
    static const llhttp_settings_t callbacks = {
        .on_url = on_text,
        .on_url_complete = on_text_end,
        .on_header_field = on_text,
        .on_header_field_complete = on_text_end,
        .on_header_value = on_text,
        .on_header_value_complete = on_text_end,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_request_end,
    };
    llhttp_init(&rewriter->request, HTTP_REQUEST, &callbacks);
    rewriter->request.data = rewriter;
    rewriter->request_phase = REQUEST_HEAD;
    rewriter->line = (struct request_line){0};
    rewriter->head_bytes = 0;
}

/* Returns how many bytes belong to this request. */
static size_t read_request(struct rewriter *rewriter, struct bytes bytes) {
    llhttp_t *parser = &rewriter->request;
    if (rewriter->request_phase == REQUEST_HEAD) {
        bytes.len = MIN(bytes.len, MAX_HEAD_BYTES - rewriter->head_bytes);
        rewriter->head_bytes += bytes.len;
    }
    size_t fed = request_line_feed(&rewriter->line, parser, bytes);
    llhttp_errno_t status = llhttp_execute(parser, (const char *)bytes.data + fed, bytes.len - fed);
    if (status == HPE_PAUSED) return (size_t)((const uint8_t *)llhttp_get_error_pos(parser) - bytes.data);
    if (status != HPE_OK && !rewriter->refusal.code)
        error_format(&rewriter->refusal, HTTP_STATUS_BAD_REQUEST,
                     "this host has a secret, and so takes only HTTP/1.1: %s",
                     llhttp_get_error_reason(parser));
    else if (status == HPE_OK && rewriter->request_phase == REQUEST_HEAD &&
             rewriter->head_bytes == MAX_HEAD_BYTES)
        error_format(&rewriter->refusal, HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE,
                     "the request's head is over %llu KiB", MAX_HEAD_BYTES / KIB);
    return bytes.len;
}

/* ---- Answers ---- */

static bool is_interim(const llhttp_t *parser) {
    return parser->status_code < HTTP_STATUS_OK;
}

/* Returns whether the answer has no body, whatever its headers say. */
static int on_answer_head(llhttp_t *parser) {
    const struct rewriter *rewriter = parser->data;
    return rewriter->request.method == HTTP_HEAD || is_interim(parser) ||
           parser->status_code == HTTP_STATUS_NO_CONTENT || parser->status_code == HTTP_STATUS_NOT_MODIFIED;
}

static int on_answer_end(llhttp_t *parser) {
    (void)parser;
    return HPE_PAUSED;
}

static void begin_answer(struct rewriter *rewriter) {
    static const llhttp_settings_t callbacks = {.on_headers_complete = on_answer_head,
                                                .on_message_complete = on_answer_end};
    llhttp_init(&rewriter->answer, HTTP_RESPONSE, &callbacks);
    llhttp_set_lenient_headers(&rewriter->answer, true);
    rewriter->answer.data = rewriter;
    rewriter->answer_phase = ANSWER_BEGUN;
}

/* The guest may make sense of what the server says, but where that ends is no longer known. */
static void lose_track(struct rewriter *rewriter) {
    rewriter->is_last = true;
    rewriter->answer_phase = ANSWER_UNDUE;
}

static size_t read_answer(struct rewriter *rewriter, struct bytes bytes) {
    llhttp_t *parser = &rewriter->answer;
    llhttp_errno_t status = llhttp_execute(parser, (const char *)bytes.data, bytes.len);
    if (status != HPE_PAUSED) {
        if (status != HPE_OK) lose_track(rewriter);
        return bytes.len;
    }
    if (parser->status_code == HTTP_STATUS_SWITCHING_PROTOCOLS)
        rewriter->answer_phase = ANSWER_SWITCHED;
    else
        rewriter->answer_phase = is_interim(parser) ? ANSWER_AWAITED : ANSWER_UNDUE;
    return (size_t)((const uint8_t *)llhttp_get_error_pos(parser) - bytes.data);
}

/* ---- Taking turns ---- */

static void settle(struct rewriter *rewriter) {
    rewriter->is_over |= rewriter->refusal.code != 0;
    if (rewriter->request_phase != REQUEST_SENT) return;
    rewriter->is_raw = rewriter->answer_phase == ANSWER_SWITCHED;
    if (rewriter->answer_phase == ANSWER_UNDUE) rewriter->request_phase = REQUEST_AWAITED;
}

size_t rewriter_from_guest(struct rewriter *rewriter, struct bytes bytes) {
    size_t taken = bytes.len;
    if (rewriter->is_over || bytes.len == 0) return taken;
    if (rewriter->is_raw) {
        emit(rewriter, bytes.data, bytes.len);
    } else if (rewriter->request_phase == REQUEST_SENT) {
        taken = 0;
    } else if (rewriter->request_phase != REQUEST_BODY && rewriter->is_last) {
        rewriter->is_over = true;
    } else {
        if (rewriter->request_phase == REQUEST_AWAITED) begin_request(rewriter);
        taken = read_request(rewriter, bytes);
    }
    settle(rewriter);
    return taken;
}

void rewriter_from_server(struct rewriter *rewriter, struct bytes bytes) {
    /* A server that speaks first is one for mail or the like. */
    rewriter->is_raw |= !rewriter->has_heard_server && rewriter->request_phase == REQUEST_AWAITED;
    rewriter->has_heard_server = true;
    while (bytes.len && !rewriter->is_raw && rewriter->answer_phase != ANSWER_SWITCHED) {
        if (rewriter->answer_phase == ANSWER_UNDUE) {
            lose_track(rewriter);
            break;
        }
        if (rewriter->answer_phase == ANSWER_AWAITED) begin_answer(rewriter);
        size_t taken = read_answer(rewriter, bytes);
        bytes = (struct bytes){bytes.data + taken, bytes.len - taken};
    }
    settle(rewriter);
}

void rewriter_init(struct rewriter *rewriter, const struct terms *terms, const struct place *place,
                   struct buffer *out) {
    *rewriter = (struct rewriter){.terms = terms, .place = place, .out = out};
}

void rewriter_free(struct rewriter *rewriter) {
    buffer_free(&rewriter->texts);
}
