/* Fuzzes the notary's rewriter. An input's first byte says how much is fed at a time; the rest is what the
 * guest sends, and after a byte 0xFF what the server does.
 *
 * What comes out must be requests to the right host, with the bound secret only in their headers' values. */
#include "host/notary/rewriter.h"
#include "protocol/base/cleanup.h"
#include <assert.h>

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* An input with one of these is skipped. */
#define BOUND "\xf5"
#define UNBOUND "\xf6"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct {
    bool is_host;
    unsigned hosts;
} seen;

static int on_public_text(llhttp_t *parser, const char *at, size_t len) {
    (void)parser;
    assert(!memchr(at, BOUND[0], len));
    return 0;
}

static int on_name(llhttp_t *parser, const char *at, size_t len) {
    seen.is_host = len == 4 && strncasecmp(at, "Host", len) == 0;
    seen.hosts += seen.is_host;
    return on_public_text(parser, at, len);
}

static int on_value(llhttp_t *parser, const char *at, size_t len) {
    (void)parser;
    assert(!seen.is_host || (len >= 7 && strncasecmp(at, "ok.test", 7) == 0));
    return 0;
}

static int on_head(llhttp_t *parser) {
    assert(seen.hosts == 1 && parser->method != HTTP_TRACE);
    seen.hosts = 0;
    return 0;
}

static int on_end(llhttp_t *parser) {
    (void)parser;
    return HPE_PAUSED;
}

static void check_requests(struct bytes out) {
    static const llhttp_settings_t callbacks = {.on_url = on_public_text,
                                                .on_header_field = on_name,
                                                .on_header_value = on_value,
                                                .on_headers_complete = on_head,
                                                .on_body = on_public_text,
                                                .on_message_complete = on_end};
    const char *at = (const char *)out.data, *end = at + out.len;
    assert(!memchr(at, UNBOUND[0], out.len));
    for (llhttp_t parser; at < end; at = llhttp_get_error_pos(&parser)) {
        llhttp_init(&parser, HTTP_REQUEST, &callbacks);
        llhttp_errno_t status = llhttp_execute(&parser, at, (size_t)(end - at));
        if (status == HPE_OK) return;
        assert(status == HPE_PAUSED);
    }
}

static struct bytes take(struct bytes *from, size_t len) {
    struct bytes taken = {from->data, MIN(len, from->len)};
    *from = (struct bytes){from->data + taken.len, from->len - taken.len};
    return taken;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
    const struct terms terms = {LIST("A", "B"), LIST(BOUND, UNBOUND), LIST("ok.test ", "b.test "),
                                LIST("*.test"), LIST("X-Key"),        LIST(PLACEHOLDER_OPENING "A}"),
                                .seed = NULL};
    if (len == 0 || memchr(data, BOUND[0], len) || memchr(data, UNBOUND[0], len)) return 0;
    const uint8_t *middle = OR_DEFAULT((const uint8_t *)memchr(data + 1, 0xff, len - 1), data + len);
    struct bytes guest = {data + 1, (size_t)(middle - data - 1)},
                 server = {middle, (size_t)(data + len - middle)};
    size_t step = 1U + data[0];
    take(&server, 1);

    const struct place place = {"ok.test", HTTPS_PORT, false};
    AUTO(buffer_free) struct buffer out = {0};
    AUTO(rewriter_free) struct rewriter rewriter;
    rewriter_init(&rewriter, &terms, &place, &out);
    while (guest.len && !rewriter.is_raw) {
        size_t taken = rewriter_from_guest(&rewriter, (struct bytes){guest.data, MIN(step, guest.len)});
        take(&guest, taken);
        assert(rewriter.texts.len <= strlen("%FF") * MAX_HEAD_BYTES);
        if (!taken && !server.len) break;
        if (!taken) rewriter_from_server(&rewriter, take(&server, step));
    }
    if (out.memory) check_requests(buffer_bytes(&out));
    return 0;
}
