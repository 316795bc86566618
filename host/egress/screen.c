/* Nothing tells HTTP from another protocol of lines before the version in its first line. So that line passes
 * as it comes, and only from there on is a request held. */
#include "host/egress/screen.h"

#include "host/egress/endpoint.h"
#include "host/egress/tls_hello.h"
#include "protocol/base/text.h"
#include <ctype.h>
#include <llhttp.h>
#include <stdlib.h>
#include <string.h>

#define HTTP_MARK " HTTP/"
#define TLS_CHANGE_CIPHER 20
#define TLS_ALERT 21
#define TLS_MAJOR 3

enum stage {
    AT_START,      /* of the connection, or of what follows a request for an upgrade */
    IN_FIRST_LINE, /* of something */
    IN_HTTP,
    AT_RECORD, /* of TLS, perhaps. A server may ask for a second hello, which comes as plainly as the first */
    IN_HELLO,
    IN_OTHER,
};

struct words {
    char text[ENDPOINT_TEXT_BYTES + 32];
    size_t len; /* may be more than was kept */
};

struct screen {
    const char *name;
    enum stage stage;
    size_t read, passed; /* of the bytes at hand */
    struct error *err;   /* during a check */
    struct buffer hello;
    unsigned hellos;

    llhttp_t parser;
    size_t mark_len;
    struct words target, field, value;
    unsigned hosts;
    bool is_in_head, is_in_body, has_failed;
};

static bool is_visible(uint8_t byte) {
    return byte > ' ' && byte <= '~';
}

static int refuse_name(struct screen *screen, const char *what, struct bytes asked) {
    char shown[ENDPOINT_TEXT_BYTES];
    text_escape(shown, sizeof shown, asked.data, asked.len, TEXT_ONE_LINE);
    error_format(screen->err, EACCES, "a connection to %s gave \"%s\" as its %s", screen->name, shown, what);
    return error_remedy(
        screen->err, "connect to that name itself, or allow the server by its address and connect to that");
}

static int check_name(struct screen *screen, const char *what, struct bytes asked) {
    char text[ENDPOINT_TEXT_BYTES] = "";
    struct endpoint endpoint;
    if (asked.len && asked.len < sizeof text) memcpy(text, asked.data, asked.len);
    bool is_same = strlen(text) == asked.len && endpoint_split(&endpoint, text) &&
                   strcmp(endpoint.host, screen->name) == 0 &&
                   (!endpoint.port || !endpoint.port[strspn(endpoint.port, "0123456789")]);
    return is_same ? 0 : refuse_name(screen, what, asked);
}

static int refuse_form(struct screen *screen, const char *what) {
    error_format(screen->err, EACCES, "a connection to %s sent %s, so its name cannot be checked",
                 screen->name, what);
    return error_remedy(screen->err, "allow the server by its address, and connect to that");
}

/* ---- HTTP ---- */

static int keep(struct words *words, const char *text, size_t len) {
    if (words->len < sizeof words->text)
        memcpy(words->text + words->len, text, MIN(len, sizeof words->text - words->len));
    words->len += len;
    return 0;
}

static struct bytes kept(const struct words *words) {
    return (struct bytes){(const uint8_t *)words->text, MIN(words->len, sizeof words->text)};
}

#define SCREEN_OF(parser) CONTAINER_OF(parser, struct screen, parser)

static int on_message_begin(llhttp_t *parser) {
    struct screen *screen = SCREEN_OF(parser);
    screen->is_in_head = true;
    screen->hosts = 0;
    screen->target.len = screen->field.len = screen->value.len = 0;
    return 0;
}

static int on_url(llhttp_t *parser, const char *text, size_t len) {
    return keep(&SCREEN_OF(parser)->target, text, len);
}

static int on_header_field(llhttp_t *parser, const char *text, size_t len) {
    return keep(&SCREEN_OF(parser)->field, text, len);
}

static int on_header_value(llhttp_t *parser, const char *text, size_t len) {
    return keep(&SCREEN_OF(parser)->value, text, len);
}

static bool field_is(const struct screen *screen, const char *name) {
    return screen->field.len == strlen(name) && strncasecmp(screen->field.text, name, screen->field.len) == 0;
}

/* Pausing is how a callback here tells its verdict from the parser's own complaints. */
static int conclude(struct screen *screen, int status) {
    screen->has_failed |= status < 0;
    return status < 0 ? HPE_PAUSED : 0;
}

static int on_header_value_complete(llhttp_t *parser) {
    struct screen *screen = SCREEN_OF(parser);
    struct bytes value = kept(&screen->value);
    int status = 0;
    if (field_is(screen, "Host")) {
        while (value.len && value.data[value.len - 1] == ' ') value.len--;
        screen->hosts++;
        status = check_name(screen, "Host", value);
    }
    screen->field.len = screen->value.len = 0;
    return screen->has_failed ? 0 : conclude(screen, status);
}

/* A target with a host of its own, as proxies get, would count in place of the header. */
static int on_headers_complete(llhttp_t *parser) {
    struct screen *screen = SCREEN_OF(parser);
    struct bytes target = kept(&screen->target);
    screen->is_in_head = false;
    screen->is_in_body = true;
    if (screen->has_failed) return HPE_PAUSED;
    if (target.data[0] != '/' && target.data[0] != '*')
        return conclude(screen, refuse_name(screen, "target", target));
    bool needs_host = parser->http_major != 1 || parser->http_minor != 0;
    return conclude(screen, !screen->hosts && needs_host ? refuse_form(screen, "a request with no Host") : 0);
}

/* So that each run of the parser ends where a request does, and no later head passes along with it. */
static int on_message_complete(llhttp_t *parser) {
    SCREEN_OF(parser)->is_in_body = false;
    return HPE_PAUSED;
}

static void expect_anything(struct screen *screen) {
    static const llhttp_settings_t settings = {
        .on_message_begin = on_message_begin,
        .on_url = on_url,
        .on_header_field = on_header_field,
        .on_header_value = on_header_value,
        .on_header_value_complete = on_header_value_complete,
        .on_headers_complete = on_headers_complete,
        .on_message_complete = on_message_complete,
    };
    llhttp_init(&screen->parser, HTTP_REQUEST, &settings);
    screen->stage = AT_START;
    screen->mark_len = 0;
}

/* Clients such as curl send a query's UTF-8 as it is, which the parser rejects. So a head is fed byte by
 * byte, with a stand-in for those that is valid in a target or a value, but in no method, field or host's
 * name. */
static llhttp_errno_t parse_some(struct screen *screen, struct bytes bytes) {
    const char *start = (const char *)bytes.data + screen->read;
    size_t len = screen->is_in_body ? bytes.len - screen->read : 1;
    if (!screen->is_in_body && !isascii(bytes.data[screen->read])) start = "{";
    llhttp_errno_t status = llhttp_execute(&screen->parser, start, len);
    screen->read += status == HPE_PAUSED ? (size_t)(llhttp_get_error_pos(&screen->parser) - start) : len;
    return status;
}

static int read_http(struct screen *screen, struct bytes bytes) {
    llhttp_t *parser = &screen->parser;
    llhttp_errno_t status = parse_some(screen, bytes);
    if (screen->has_failed) return -1;
    if (status == HPE_PAUSED_H2_UPGRADE) return refuse_form(screen, "HTTP/2 without TLS");
    if (status != HPE_OK && status != HPE_PAUSED) return refuse_form(screen, "malformed HTTP");
    if (!screen->is_in_head) screen->passed = screen->read;
    if (status == HPE_PAUSED) llhttp_resume(parser);
    /* The server may decline, and then more HTTP follows. */
    if (status == HPE_PAUSED && parser->upgrade) expect_anything(screen);
    return 1;
}

/* Servers differ in what they take for the space, and for the end of a line. */
static size_t mark_len_after(size_t len, uint8_t byte) {
    if (len && toupper(byte) == HTTP_MARK[len]) return len + 1;
    return !is_visible(byte);
}

/* The parser keeps any complaint that it has about the line, for the case that this is meant as HTTP. */
static int read_first_line(struct screen *screen, struct bytes bytes) {
    while (screen->read < bytes.len && bytes.data[screen->read] != '\n' && HTTP_MARK[screen->mark_len]) {
        screen->mark_len = mark_len_after(screen->mark_len, bytes.data[screen->read]);
        parse_some(screen, bytes);
    }
    screen->passed = screen->read;
    /* Also for the oldest form, "GET TARGET", which has no version. */
    bool has_target =
        llhttp_get_errno(&screen->parser) == HPE_OK && screen->target.len &&
        (screen->target.text[0] == '/' || memmem(screen->target.text, kept(&screen->target).len, "://", 3));
    bool is_http = !HTTP_MARK[screen->mark_len] || has_target;
    if (screen->read < bytes.len) screen->stage = is_http ? IN_HTTP : IN_OTHER;
    return 1;
}

/* ---- TLS ---- */

static int read_hello(struct screen *screen, struct bytes bytes) {
    struct bytes name;
    int is_whole = tls_hello_gather(bytes, &screen->read, &screen->hello);
    if (!is_whole) return 0;
    if (is_whole < 0 || tls_hello_name(buffer_bytes(&screen->hello), &name) < 0)
        return refuse_form(screen, "a malformed TLS hello");
    if (!name.len) return refuse_form(screen, "a TLS hello with no server name");
    if (check_name(screen, "TLS server name", name) < 0) return -1;
    buffer_free(&screen->hello);
    screen->passed = screen->read;
    screen->stage = ++screen->hellos == 1 ? AT_RECORD : IN_OTHER;
    return 1;
}

/* Servers ignore a record's version (RFC 8446, section 5.1), and skip short records of no meaning. On a
 * resumed session of TLS 1.2 an encrypted record follows the hello. Its first bytes can be anything, but
 * hardly all those of another. */
static int read_record(struct screen *screen, struct bytes bytes) {
    enum { HEAD_BYTES = 5, CLIENT_HELLO = 1, TELLING_BYTES = 5 };
    const uint8_t *record = bytes.data + screen->read, *body = record + HEAD_BYTES;
    size_t have = bytes.len - screen->read, len = have < HEAD_BYTES ? 0 : (size_t)record[3] << 8 | record[4];
    if (have < HEAD_BYTES + MIN(len, TELLING_BYTES)) return 0;
    if ((record[0] == TLS_CHANGE_CIPHER && len == 1) || (record[0] == TLS_ALERT && len == 2)) {
        screen->passed = screen->read += HEAD_BYTES + len;
        return 1;
    }
    bool is_hello = len && body[0] == CLIENT_HELLO &&
                    (len < TELLING_BYTES ||
                     (body[1] <= 1 && (screen->hellos ? body[4] == TLS_MAJOR : body[4] >= TLS_MAJOR)));
    bool is_plainly_tls = record[1] == TLS_MAJOR && (!screen->hellos || len < TELLING_BYTES);
    screen->stage = record[0] == TLS_HANDSHAKE && (is_hello || is_plainly_tls) ? IN_HELLO : IN_OTHER;
    return 1;
}

/* ---- Either ---- */

/* Servers skip blank lines before a request, and some all that Latin-1 counts as space. */
static int read_start(struct screen *screen, struct bytes bytes) {
    uint8_t first = bytes.data[screen->read];
    if (first && strchr(" \t\n\v\f\r\x1c\x1d\x1e\x1f\x85\xa0", first))
        screen->passed = ++screen->read;
    else if (first == TLS_HANDSHAKE || first == TLS_ALERT || first == TLS_CHANGE_CIPHER)
        screen->stage = AT_RECORD;
    else
        screen->stage = is_visible(first) ? IN_FIRST_LINE : IN_OTHER;
    return 1;
}

static int read_other(struct screen *screen, struct bytes bytes) {
    screen->passed = screen->read = bytes.len;
    return 1;
}

int screen_check(struct screen *screen, struct bytes bytes, size_t *passed, struct error *err) {
    /* Each returns 1 after a step, and 0 if it needs more bytes. */
    static int (*const readers[])(struct screen *, struct bytes) = {
        [AT_START] = read_start,   [IN_FIRST_LINE] = read_first_line, [IN_HTTP] = read_http,
        [AT_RECORD] = read_record, [IN_HELLO] = read_hello,           [IN_OTHER] = read_other,
    };
    int status = 1;
    screen->err = err;
    while (status > 0 && screen->read < bytes.len) status = readers[screen->stage](screen, bytes);
    if (status < 0) return -1;
    if (bytes.len - screen->passed > SCREEN_MAX_HELD_BYTES)
        return refuse_form(screen, "a head of over 128 KiB");
    *passed = screen->passed;
    screen->read -= screen->passed;
    screen->passed = 0;
    return 0;
}

struct screen *screen_new(const char *name) {
    struct screen *screen = calloc(1, sizeof *screen);
    if (!screen) return NULL;
    screen->name = name;
    expect_anything(screen);
    return screen;
}

void screen_free(struct screen *screen) {
    if (screen) buffer_free(&screen->hello);
    free(screen);
}
