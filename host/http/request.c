/* The half of an exchange that is read: its target, its headers, and its body at the reader's pace. */
#include "host/http/exchange.h"

#include "host/http/encoding.h"
#include "host/http/gunzip.h"
#include "protocol/base/text.h"
#include <stdlib.h>
#include <string.h>

const char *http_method(const struct http_exchange *exchange) {
    return llhttp_method_name(exchange->request->parser.method);
}

const char *http_path(const struct http_exchange *exchange) {
    return exchange->path;
}

const struct http_header *http_queries(const struct http_exchange *exchange) {
    static const struct http_header none;
    return OR_DEFAULT(exchange->query, &none);
}

const char *http_query(const struct http_exchange *exchange, const char *name) {
    for (const struct http_header *parameter = http_queries(exchange); parameter->name; parameter++)
        if (strcmp(parameter->name, name) == 0) return parameter->value;
    return NULL;
}

const char *http_verbatim_query(const struct http_exchange *exchange) {
    return exchange->verbatim_query;
}

const char *http_header(const struct http_exchange *exchange, const char *name) {
    return http_find_header(http_headers(exchange), name);
}

const struct http_header *http_headers(const struct http_exchange *exchange) {
    return exchange->request->headers;
}

const char *http_peer(const struct http_exchange *exchange) {
    return exchange->peer;
}

bool http_is_encrypted(const struct http_exchange *exchange) {
    return exchange->reply.stream->tls && !exchange->came_plainly;
}

void http_set_origin(struct http_exchange *exchange, const char *peer, bool is_encrypted) {
    exchange->peer = peer;
    exchange->came_plainly = !is_encrypted;
}

bool http_inflates(const struct http_exchange *exchange) {
    return exchange->gunzip;
}

const char *http_upgrade(const struct http_exchange *exchange) {
    const llhttp_t *parser = &exchange->request->parser;
    bool has_body = http_header(exchange, "Transfer-Encoding") ||
                    strtoull(OR_DEFAULT(http_header(exchange, "Content-Length"), ""), NULL, 10);
    return parser->upgrade && parser->http_minor > 0 && !has_body ? http_header(exchange, "Upgrade") : NULL;
}

/* ---- The head. ---- */

static int parse_query(struct http_exchange *exchange, char *query, struct error *err) {
    size_t count = 1;
    for (const char *at = query; *at; at++) count += *at == '&';
    struct http_header *parameter = exchange->query = calloc(count + 1, sizeof *parameter);
    if (!parameter) return error_no_memory(err);

    for (char *value; (value = strsep(&query, "&")); parameter++) {
        char *name = strsep(&value, "=");
        if (percent_decode(name, true) < 0 || (value && percent_decode(value, true) < 0)) {
            error_set(err, EINVAL, "the query has a bad escape, or %%00");
            return error_remedy(err, "write a percent sign as %%25");
        }
        *parameter = (struct http_header){name, OR_DEFAULT(value, "")};
    }
    return 0;
}

/* A client that takes us for a proxy sends a whole URL. */
static const char *path_of(const char *target) {
    const char *host = *target == '/' ? NULL : strstr(target, "://");
    return host ? OR_DEFAULT(strchr(host + strlen("://"), '/'), "/") : target;
}

static bool header_is(const struct http_exchange *exchange, const char *name, const char *value) {
    return strcasecmp(OR_DEFAULT(http_header(exchange, name), ""), value) == 0;
}

static int check_encoding(const struct http_exchange *exchange, const char *name, const char *plain,
                          struct error *err) {
    const char *value = http_header(exchange, name);
    if (!value || !*value || strcasecmp(value, plain) == 0) return 0;
    char shown[64];
    text_escape(shown, sizeof shown, value, strlen(value), TEXT_ONE_LINE);
    error_set(err, ENOTSUP, "%s '%s' is not supported", name, shown);
    return error_remedy(err, "send the body as it is, or with Content-Encoding: gzip");
}

static bool is_repeated(const struct http_exchange *exchange, const char *name) {
    for (const struct http_header *header = http_headers(exchange); header->name; header++)
        if (strcasecmp(header->name, name) == 0) return http_find_header(header + 1, name);
    return false;
}

/* Names what llhttp lets by, and two readers could take in different ways; or returns NULL. */
static const char *find_ambiguity(const struct http_exchange *exchange) {
    const llhttp_t *parser = &exchange->request->parser;
    const char *coding = http_header(exchange, "Transfer-Encoding");
    if (parser->http_major != 1) return "a version other than HTTP/1.1 or 1.0";
    if (http_header(exchange, "")) return "a header without a name";
    if (coding && !*coding) return "an empty Transfer-Encoding";
    if (coding && parser->http_minor == 0) return "a Transfer-Encoding, which HTTP/1.0 lacks";
    if (is_repeated(exchange, "Host")) return "more than one Host";
    if (is_repeated(exchange, "Transfer-Encoding")) return "more than one Transfer-Encoding";
    return is_repeated(exchange, "Content-Encoding") ? "more than one Content-Encoding" : NULL;
}

int request_examine(struct http_exchange *exchange, const struct http_server_options *options,
                    struct error *err) {
    const char *ambiguity = find_ambiguity(exchange);
    if (ambiguity) {
        error_set(err, EPROTO, "the request has %s", ambiguity);
        error_remedy(err, "send plain HTTP/1.1");
        return 400;
    }
    const struct incoming *request = exchange->request;
    char *query = request->target;
    exchange->path = path_of(strsep(&query, "?"));
    exchange->keeps_alive = request->keeps_alive;
    exchange->awaits_continue =
        request->parser.http_minor > 0 && header_is(exchange, "Expect", "100-continue");
    if (check_encoding(exchange, "Transfer-Encoding", "chunked", err) < 0) return 501;
    if (options->is_verbatim && options->is_verbatim(exchange, options->data)) {
        exchange->verbatim_query = query;
        return 0;
    }

    if (query && parse_query(exchange, query, err) < 0) return err->code == ENOMEM ? 503 : 400;
    if (!header_is(exchange, "Content-Encoding", "gzip") &&
        !header_is(exchange, "Content-Encoding", "x-gzip"))
        return check_encoding(exchange, "Content-Encoding", "identity", err) < 0 ? 415 : 0;
    exchange->gunzip = gunzip_open();
    if (!exchange->gunzip) *err = NO_MEMORY;
    return exchange->gunzip ? 0 : 503;
}

void request_free(struct http_exchange *exchange) {
    free(exchange->query);
    gunzip_free(exchange->gunzip);
    stream_close(&exchange->counterpart);
}

/* ---- The body. ---- */

void http_watch(struct http_exchange *exchange, const struct http_events *events, void *data) {
    exchange->events = events;
    exchange->data = data;
    http_resume_body(exchange);
}

void http_resume_body(struct http_exchange *exchange) {
    exchange->is_body_held = false;
    if (exchange->stage != REPLY_OVER) stream_wake(exchange->reply.stream);
}

bool request_wants_body(const struct http_exchange *exchange) {
    const struct http_events *events = exchange->events;
    if (!events || (!events->on_body && !events->on_body_end)) return false;
    return exchange->stage != REPLY_OVER && !exchange->is_body_held && !exchange->has_body_ended;
}

static bool has_more_at_hand(const struct http_exchange *exchange) {
    if (exchange->request->body.len || exchange->inflated.len) return true;
    return exchange->gunzip && gunzip_has_more(exchange->gunzip);
}

bool request_is_starved(const struct http_exchange *exchange) {
    return request_wants_body(exchange) && !has_more_at_hand(exchange);
}

void request_invite_body(struct http_exchange *exchange) {
    if (!exchange->awaits_continue || exchange->stage != REPLY_AWAITED || !request_wants_body(exchange))
        return;
    exchange->awaits_continue = false;
    outgoing_text(&exchange->reply, "HTTP/1.1 100 Continue\r\n\r\n");
}

static void offer(struct http_exchange *exchange, struct bytes *piece) {
    /* Held from before the call, so that a resume from inside it counts. */
    exchange->is_body_held = true;
    const struct http_events *events = exchange->events;
    bytes_skip(piece, events->on_body ? events->on_body(exchange->data, *piece) : piece->len);
    if (!piece->len) exchange->is_body_held = false;
}

static int end_body(struct http_exchange *exchange, struct error *err) {
    if (exchange->gunzip && gunzip_finish(exchange->gunzip, err) < 0) return -1;
    exchange->has_body_ended = true;
    if (exchange->events->on_body_end) exchange->events->on_body_end(exchange->data);
    return 0;
}

int request_deliver(struct http_exchange *exchange, struct error *err) {
    if (!request_wants_body(exchange)) return 0;
    request_invite_body(exchange);

    struct incoming *request = exchange->request;
    struct bytes *piece = exchange->gunzip ? &exchange->inflated : &request->body;
    if (exchange->gunzip && !piece->len && gunzip_next(exchange->gunzip, &request->body, piece, err) < 0)
        return -1;
    if (piece->len) offer(exchange, piece);

    if (!request_wants_body(exchange)) return 0;
    if (has_more_at_hand(exchange))
        stream_wake(exchange->reply.stream);
    else if (request->stage == INCOMING_WHOLE)
        return end_body(exchange, err);
    return 0;
}
