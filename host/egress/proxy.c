#include "host/egress/proxy.h"

#include "protocol/base/text.h"
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_HEAD_BYTES (16 * KIB)

/* RFC 1928 and RFC 1929. */
enum { SOCKS = 5, NO_LOGIN = 0, BY_PASSWORD = 2, LOGIN_VERSION = 1, CONNECT = 1 };
enum { TO_IP4 = 1, TO_NAME = 3, TO_IP6 = 4, REPLY_HEAD_BYTES = 4 };

/* ---- The URL ---- */

static bool decode(char out[static 256], const char *text, const char *end) {
    size_t len = 0;
    for (; text < end && len < 255; len++) {
        bool is_escape = text[0] == '%' && isxdigit((uint8_t)text[1]) && isxdigit((uint8_t)text[2]);
        out[len] = (char)(is_escape ? strtol((char[]){text[1], text[2], 0}, NULL, 16) : *text);
        text += is_escape ? 3 : 1;
    }
    out[len] = '\0';
    return text >= end;
}

static bool parse_authority(struct proxy *proxy, const char *text) {
    const char *at = strrchr(text, '@'), *colon = at ? memchr(text, ':', (size_t)(at - text)) : NULL;
    if ((at && !decode(proxy->user, text, OR_DEFAULT(colon, at))) ||
        (colon && !decode(proxy->password, colon + 1, at)))
        return false;
    struct endpoint endpoint;
    unsigned port;
    if (!endpoint_split(&endpoint, at ? at + 1 : text) || !endpoint.port ||
        !endpoint_take_number(&endpoint.port, UINT16_MAX, &port))
        return false;
    memcpy(proxy->host, endpoint.host, sizeof proxy->host);
    proxy->port = (uint16_t)port;
    return port && (!*endpoint.port || strcmp(endpoint.port, "/") == 0) &&
           (is_host_name(proxy->host) || ip_parse(&(struct ip){0}, proxy->host));
}

int proxy_parse(struct proxy *proxy, const char *url, struct error *err) {
    static const char *const schemes[] = {"http://", "socks5://", "socks5h://"};
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        size_t len = strlen(schemes[i]);
        *proxy = (struct proxy){.kind = i == 0 ? PROXY_HTTP : PROXY_SOCKS5};
        if (strncasecmp(url, schemes[i], len) == 0 && parse_authority(proxy, url + len)) return 0;
    }
    error_format(err, EINVAL, "the proxy is not an http:// or socks5:// URL with a host and a port");
    return error_remedy(
        err, "write one such as http://proxy.example.com:3128 or socks5://USER:PASSWORD@127.0.0.1:1080");
}

/* ---- HTTP ---- */

static int say(struct handshake *handshake, const void *bytes, size_t len, int wanted, struct error *err) {
    buffer_consume(&handshake->in, handshake->in.len);
    return buffer_append(&handshake->out, bytes, len) < 0 ? error_no_memory(err) : wanted;
}

static char *append_base64(char *out, const uint8_t *bytes, size_t len) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < len; at += 3) {
        uint32_t group = 0;
        for (size_t i = at; i < at + 3; i++) group = group << 8 | (i < len ? bytes[i] : 0);
        for (size_t i = 0; i < 4; i++)
            *out++ = (char)(at + i <= len ? digits[group >> (18 - 6 * i) & 63] : '=');
    }
    return out;
}

static int ask_by_http(struct handshake *handshake, struct error *err) {
    const struct proxy *proxy = &handshake->proxy;
    char server[ENDPOINT_TEXT_BYTES], login[2 * sizeof proxy->user], request[2 * KIB];
    endpoint_format(server, handshake->host, handshake->port);
    char *end =
        request + snprintf(request, sizeof request, "CONNECT %s HTTP/1.1\r\nHost: %s", server, server);
    size_t len = (size_t)snprintf(login, sizeof login, "%s:%s", proxy->user, proxy->password);
    if (proxy->user[0])
        end = append_base64(stpcpy(end, "\r\nProxy-Authorization: Basic "), (uint8_t *)login, len);
    return say(handshake, request, (size_t)(stpcpy(end, "\r\n\r\n") - request), 1, err);
}

static int take_head(struct bytes head, struct error *err) {
    if (head.len > MAX_HEAD_BYTES) return error_set(err, EPROTO, "the proxy's answer has no end");
    if (head.len < 4 || memcmp(head.data + head.len - 4, "\r\n\r\n", 4) != 0) return 1;
    char line[100];
    text_escape(line, sizeof line, head.data, (size_t)((uint8_t *)rawmemchr(head.data, '\r') - head.data),
                TEXT_ONE_LINE);
    if (text_starts_with(line, "HTTP/1.") && text_starts_with(strchrnul(line, ' '), " 2")) return 0;
    return error_set(err, ECONNREFUSED, "the proxy answered \"%s\"", line);
}

/* ---- SOCKS5 ---- */

static uint8_t *append_counted(uint8_t *out, const char *text) {
    *out = (uint8_t)strlen(text);
    return mempcpy(out + 1, text, *out);
}

static int log_in(struct handshake *handshake, struct error *err) {
    uint8_t login[3 + 2 * UINT8_MAX] = {LOGIN_VERSION};
    uint8_t *end =
        append_counted(append_counted(login + 1, handshake->proxy.user), handshake->proxy.password);
    handshake->step = AWAITS_LOGIN;
    return say(handshake, login, (size_t)(end - login), 2, err);
}

static int ask_by_socks(struct handshake *handshake, struct error *err) {
    uint8_t request[7 + UINT8_MAX] = {SOCKS, CONNECT, 0, TO_NAME}, *end = request + REPLY_HEAD_BYTES;
    struct ip ip;
    if (ip_parse(&ip, handshake->host)) {
        size_t len = ip_is_4(&ip) ? 4 : sizeof ip;
        end[-1] = ip_is_4(&ip) ? TO_IP4 : TO_IP6;
        end = mempcpy(end, ip.bytes + sizeof ip - len, len);
    } else {
        end = append_counted(end, handshake->host);
    }
    end = mempcpy(end, &(uint16_t){htons(handshake->port)}, sizeof(uint16_t));
    handshake->step = AWAITS_REPLY;
    return say(handshake, request, (size_t)(end - request), 2, err);
}

static int take_reply(struct bytes reply, struct error *err) {
    if (reply.data[1])
        return error_set(err, ECONNREFUSED, "the proxy answered with SOCKS error %u", reply.data[1]);
    if (reply.len <= REPLY_HEAD_BYTES) return (int)(REPLY_HEAD_BYTES + 1 - reply.len);
    uint8_t kind = reply.data[REPLY_HEAD_BYTES - 1];
    size_t address_len = kind == TO_IP4 ? 4 : kind == TO_IP6 ? 16 : 1U + reply.data[REPLY_HEAD_BYTES];
    return (int)(REPLY_HEAD_BYTES + address_len + sizeof(uint16_t) - reply.len);
}

int handshake_begin(struct handshake *handshake, struct error *err) {
    if (handshake->proxy.kind == PROXY_HTTP) return ask_by_http(handshake, err);
    uint8_t methods = handshake->proxy.user[0] ? 2 : 1;
    handshake->step = AWAITS_METHOD;
    return say(handshake, (uint8_t[]){SOCKS, methods, NO_LOGIN, BY_PASSWORD}, 2U + methods, 2, err);
}

int handshake_advance(struct handshake *handshake, struct error *err) {
    struct bytes in = buffer_bytes(&handshake->in);
    if (handshake->step == AWAITS_HEAD) return take_head(in, err);
    if (in.len < 2) return 1;
    if (handshake->step == AWAITS_REPLY) return take_reply(in, err);
    if (handshake->step == AWAITS_METHOD && in.data[0] != SOCKS)
        return error_set(err, EPROTO, "the proxy does not speak SOCKS5");
    if (handshake->step == AWAITS_METHOD && in.data[1] == BY_PASSWORD) return log_in(handshake, err);
    if (in.data[1]) return error_set(err, ECONNREFUSED, "the proxy wants another user name or password");
    return ask_by_socks(handshake, err);
}

void handshake_free(struct handshake *handshake) {
    buffer_free(&handshake->in);
    buffer_free(&handshake->out);
}
