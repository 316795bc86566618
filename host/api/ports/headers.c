#include "host/api/ports/headers.h"

#include "host/api/access.h"
#include "host/api/ports/name.h"
#include "host/api/ports/pass.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define MAX_ADDED 8
#define MAX_CONNECTION_BYTES 1024 /* of the Connection headers, which each other header is looked up in */
#define PORT_MARK "${PORT}"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool is_among(const char *name, const char *const *names) {
    while (*names && strcasecmp(*names, name) != 0) names++;
    return *names;
}

static bool is_named(const struct http_header *header, const char *name) {
    return strcasecmp(header->name, name) == 0;
}

/* ---- The list ---- */

static void begin(struct headers *headers, const struct http_header *given) {
    size_t count = 0;
    while (given[count].name) count++;
    *headers = (struct headers){calloc(count + MAX_ADDED + 1, sizeof *given), .texts = json_array()};
    headers->has_failed = !headers->list;
}

static void add(struct headers *headers, const char *name, const char *value) {
    if (headers->list && value) headers->list[headers->count++] = (struct http_header){name, value};
}

static void append(struct headers *headers, struct buffer *text, struct bytes more) {
    headers->has_failed |= buffer_append(text, more.data, more.len) < 0;
}

/* Takes the text, and returns it as a string that lasts as long as the list. */
static const char *keep(struct headers *headers, struct buffer *text) {
    json_t *kept = json_stringn_nocheck(text->len ? (const char *)text->memory : "", text->len);
    buffer_free(text);
    if (json_array_append_new(headers->texts, kept) == 0) return json_string_value(kept);
    headers->has_failed = true;
    return "";
}

static const char *join(struct headers *headers, const char *const *parts) {
    struct buffer text = {0};
    for (; *parts; parts++) append(headers, &text, bytes_of_text(*parts));
    return keep(headers, &text);
}

static int finish(const struct headers *headers, struct call *call) {
    return headers->has_failed ? ERROR_RESULT(call_fail(call, &NO_MEMORY)) : 0;
}

void headers_free(struct headers *headers) {
    free(headers->list);
    json_decref(headers->texts);
}

/* ---- Both ways ---- */

struct hop {
    char names[MAX_CONNECTION_BYTES];
};

static struct hop hop_of(const struct http_header *given) {
    struct hop hop = {""};
    for (size_t len = 0; given->name && len < sizeof hop.names; given++)
        if (is_named(given, "Connection"))
            len += snprintf(hop.names + len, sizeof hop.names - len, "%s,", given->value);
    return hop;
}

/* A length passes even if Connection names it, or the next reader would take the body for another message. */
static bool ends_here(const struct hop *hop, const char *name) {
    if (!*name ||
        is_among(name, NAMES("Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate",
                             "Proxy-Authorization", "TE", "Trailer", "Transfer-Encoding", "Upgrade")))
        return true;
    if (strcasecmp(name, "Content-Length") == 0) return false;
    for (const char *at = hop->names; *(at += strspn(at, ", \t"));) {
        size_t len = strcspn(at, ", \t");
        if (strncasecmp(at, name, len) == 0 && !name[len]) return true;
        at += len;
    }
    return false;
}

static const char *public_host(const struct call *call) {
    return OR_DEFAULT(http_header(call->exchange, "Host"), "localhost");
}

static const char *public_scheme(const struct call *call) {
    return is_over_https(call->exchange) ? "https" : "http";
}

/* The Host that the sandbox's owner wants its ports to see; or NULL. */
static const char *masked_host(struct headers *headers, const struct call *call, uint32_t port) {
    const char *mask = call->tenant->wishes.mask_host;
    if (!mask || !*mask) return NULL;
    char number[16];
    snprintf(number, sizeof number, "%u", port);
    struct buffer host = {0};
    for (const char *mark; (mark = strstr(mask, PORT_MARK)); mask = mark + strlen(PORT_MARK)) {
        append(headers, &host, (struct bytes){(const uint8_t *)mask, (size_t)(mark - mask)});
        append(headers, &host, bytes_of_text(number));
    }
    append(headers, &host, bytes_of_text(mask));
    return keep(headers, &host);
}

/* ---- To the guest ---- */

/* Some clients offer HTTP/2 or TLS unasked. On a connection to the server's own name, a guest that accepted
 * would get their later requests, and the keys in them. */
const char *headers_upgrade(const struct call *call) {
    const char *offer = http_upgrade(call->exchange);
    if (!offer || destination_of(call->api, call->exchange).is_by_name) return offer;
    return strcasestr(offer, "h2") || strcasestr(offer, "HTTP") || strcasestr(offer, "TLS") ? NULL : offer;
}

static bool is_for_server(const struct call *call, const struct http_header *header) {
    return is_among(header->name, NAMES("Host", "Expect", "Forwarded", "HTTP2-Settings", "E2b-Sandbox-Id",
                                        "E2b-Sandbox-Port", RELAY_HEADER)) ||
           strncasecmp(header->name, "X-Forwarded-", strlen("X-Forwarded-")) == 0 ||
           access_is_credential(call, header);
}

/* Returns NULL if none is left. */
static const char *without_passes(struct headers *headers, const char *cookies) {
    if (!strstr(cookies, PASS_COOKIE)) return cookies;
    struct buffer rest = {0};
    for (struct bytes cookie; (cookie = cookies_next(&cookies)).len;) {
        if (pass_is_cookie((const char *)cookie.data)) continue;
        if (rest.len) append(headers, &rest, bytes_of_text("; "));
        append(headers, &rest, cookie);
    }
    return rest.len ? keep(headers, &rest) : NULL;
}

int headers_for_guest(struct headers *headers, struct call *call, uint32_t port) {
    const struct http_header *given = http_headers(call->exchange);
    const struct hop hop = hop_of(given);
    begin(headers, given);
    const char *mask = masked_host(headers, call, port), *upgrade = headers_upgrade(call);
    add(headers, "Host", OR_DEFAULT(mask, public_host(call)));
    for (; given->name; given++) {
        const char *value = given->value;
        if (ends_here(&hop, given->name) || is_for_server(call, given)) continue;
        if (is_named(given, "Cookie")) value = without_passes(headers, value);
        /* Dev servers take a WebSocket only from the host that they think they are. */
        if (mask && upgrade && is_named(given, "Origin") && url_after_host(value, public_host(call)))
            value = join(headers, NAMES("http://", mask));
        add(headers, given->name, value);
    }
    add(headers, "X-Forwarded-For", http_peer(call->exchange));
    add(headers, "X-Forwarded-Host", public_host(call));
    add(headers, "X-Forwarded-Proto", public_scheme(call));
    add(headers, "Upgrade", upgrade);
    const char *settings =
        upgrade ? http_header(call->exchange, "HTTP2-Settings") : NULL; /* part of h2c's offer */
    add(headers, "HTTP2-Settings", settings);
    add(headers, "Connection", settings ? "Upgrade, HTTP2-Settings" : upgrade ? "Upgrade" : "close");
    return finish(headers, call);
}

/* ---- To the client ---- */

/* Alt-Svc would send the client's later requests to wherever the guest likes. */
static bool is_withheld(const struct http_header *header, int status) {
    if (is_named(header, "Content-Length")) return status == 101 || status == 204;
    return is_named(header, "Alt-Svc") || (is_named(header, "Set-Cookie") && pass_is_cookie(header->value));
}

int headers_for_client(struct headers *headers, struct call *call, uint32_t port, int status,
                       const struct http_header *given) {
    const struct hop hop = hop_of(given);
    begin(headers, given);
    const char *mask = masked_host(headers, call, port);
    if (status == 101) add(headers, "Upgrade", http_find_header(given, "Upgrade"));
    for (; given->name; given++) {
        if (ends_here(&hop, given->name) || is_withheld(given, status)) continue;
        const char *rest = mask && is_named(given, "Location") ? url_after_host(given->value, mask) : NULL;
        add(headers, given->name,
            rest ? join(headers, NAMES(public_scheme(call), "://", public_host(call), rest)) : given->value);
    }
    return finish(headers, call);
}

/* ---- Between nodes ---- */

/* A call that has a receipt here needs none there. */
int headers_for_node(struct headers *headers, struct call *call, const char *note, bool is_streamed) {
    const struct http_header *given = http_headers(call->exchange);
    const struct hop hop = hop_of(given);
    const char *upgrade = is_streamed ? http_upgrade(call->exchange) : NULL;
    bool keeps_bytes = is_streamed && !http_inflates(call->exchange);
    begin(headers, given);
    for (; given->name; given++)
        if (!ends_here(&hop, given->name) && !is_among(given->name, NAMES("Expect", RELAY_HEADER)) &&
            (keeps_bytes || !is_among(given->name, NAMES("Content-Length", "Content-Encoding"))) &&
            !(call->receipt && is_named(given, "Idempotency-Key")))
            add(headers, given->name, given->value);
    add(headers, RELAY_HEADER, note);
    add(headers, "Upgrade", upgrade);
    add(headers, "Connection", upgrade ? "Upgrade" : "close");
    return finish(headers, call);
}

int headers_from_node(struct headers *headers, struct call *call, int status,
                      const struct http_header *given) {
    const struct hop hop = hop_of(given);
    begin(headers, given);
    if (status == 101) add(headers, "Upgrade", http_find_header(given, "Upgrade"));
    for (; given->name; given++)
        if (!ends_here(&hop, given->name)) add(headers, given->name, given->value);
    return finish(headers, call);
}
